"""Verdicts on jobs that die, hang, grow or serve."""

import signal

import pytest

from gpumon.jobs.stored_verdict import parse_verdict, verdict_text
from gpumon.sources.processes.oom import OomKills
from tests.jobs.test_verdict import OFFLOADING, SPINNING, WAITING, ended, found
from tests.traces import GIB, RESTING, steady


def climbing(seconds):
    return steady(
        lambda t: {"memory_used_bytes": round((10 + 56 * t / seconds) * GIB)}, seconds=seconds
    )


def test_memory_that_climbs_to_a_failure():
    assert list(found(ended(climbing(60), 1))) == ["out_of_memory", "memory_growth"]
    assert list(found(ended(climbing(6), 1))) == ["out_of_memory"]
    (growth,) = ended(climbing(60), 0).findings
    assert "from 10.9 to 66.0 of 80.0 GiB" in growth.evidence


def test_memory_that_fills_up_in_mid_run_is_near_the_limit():
    trace = steady(lambda t: {"memory_used_bytes": 78 * GIB} if t > 30 else {})
    assert found(ended(trace, 0)) == {"memory_limit": (0,)}


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ((137, signal.SIGKILL, OomKills(1, 1)), "in the job's cgroup"),
        ((1, None, OomKills(1, 1)), "in the job's cgroup"),
        ((137, signal.SIGKILL, OomKills(0, 1)), "kernel's OOM killer"),
        ((137, signal.SIGKILL), "SIGKILL ended it"),
        ((139,), "SIGSEGV likely ended it"),
        ((143, signal.SIGTERM, OomKills(1, 1)), "SIGTERM ended it"),
    ],
)
def test_a_kill_is_named(ending, words):
    (finding,) = ended(steady({}), *ending).findings
    assert finding.kind == "killed" and words in finding.evidence


def test_a_failure_with_no_cause_is_not_nothing_found_and_a_success_is_no_kill():
    assert ended(steady({}), 1, None, OomKills(0, 1)).outcome == "failed"
    assert ended(steady({}), 0, None, OomKills(1, 1)).outcome == "nothing_found"


def hanging(*gpus, start=100, end=500, seconds=500):
    return steady(*(lambda t, g=g: g if start < t <= end else {} for g in gpus), seconds=seconds)


def test_a_hang_names_the_rank_that_differs():
    assert found(ended(hanging(SPINNING, SPINNING))) == {"hang": (0, 1)}
    (finding,) = ended(hanging(SPINNING, RESTING, SPINNING)).findings
    assert "GPUs 0, 2 ran a kernel" in finding.evidence and "GPU 1 did nothing" in finding.evidence
    assert "6 min 40 s, from 1 min 40 s" in finding.evidence


def test_a_short_spin_is_a_hang_only_before_a_failure_and_never_beside_a_working_rank():
    assert "hang" not in found(ended(hanging(SPINNING, start=440), 0))
    assert "hang" in found(ended(hanging(SPINNING, start=440), 143, signal.SIGTERM))
    assert "hang" not in found(ended(hanging(SPINNING, SPINNING, {})))
    assert "hang" not in found(ended(hanging(SPINNING | {"power_watts": 420})))
    varying = steady(lambda t: SPINNING | {"power_watts": 100 + 80 * (t // 20 % 2)}, seconds=500)
    assert "hang" not in found(ended(varying))


def test_waiting_says_what_the_buses_show():
    (finding,) = ended(steady(OFFLOADING), 0).findings
    assert "only 40% full. PCIe carried 9.0 GB/s, which points to copies" in finding.evidence


@pytest.mark.parametrize("gpu", [WAITING, RESTING])
def test_a_server_is_underused_not_starved(gpu):
    trace = steady(gpu | {"memory_used_bytes": 77 * GIB})
    assert found(ended(trace, command="python vllm.entrypoints.openai.api_server")) == {
        "underused": (0,)
    }
    assert "underused" not in found(ended(trace, command="python observe.py"))


def test_what_to_ask_for_next_time():
    small = {"memory_used_bytes": 9 * GIB}
    fewer, smaller = ended(steady(small, small | RESTING), 0).next_time
    assert fewer.startswith("1 GPU, not 2") and "fit a card of 12 GiB" in smaller
    assert ended(steady({"memory_used_bytes": 60 * GIB}), 0).next_time == []


def test_a_stored_verdict_is_the_same_and_a_strange_one_is_left():
    verdict = ended(climbing(60), 1)
    assert parse_verdict(text := verdict_text(verdict)) == verdict
    assert parse_verdict(text.replace("memory_growth", "later")) is parse_verdict("[") is None
