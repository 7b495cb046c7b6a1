"""What the verdict makes of a job's cores, RAM and I/O."""

import pytest

from gpumon.jobs.stored_resources import over_hosts
from gpumon.model.resources import Resources
from gpumon.sources.processes.tree import JobState
from gpumon.views.resources_text import resources_section
from tests.traces import GIB, HEALTHY, OURS, sample, steady, summary_of

WASTEFUL = Resources(
    600,
    cpu_cores_used=1.2,
    cpu_cores_allowed=32,
    peak_ram_bytes=9 * GIB,
    ram_limit_bytes=256 * GIB,
    host_ram_need_bytes=9 * GIB,
    cores_are_requested=True,
    ram_is_requested=True,
)
PLAIN = WASTEFUL._replace(cores_are_requested=False, ram_is_requested=False)
STARVED, WAITING = {"utilization_percent": 30}, {"utilization_percent": 30, "cpu": 25}


def summary(resources, *gpus, status=0, seconds=60):
    trace = steady(*gpus or [{}], seconds=seconds)
    trace.resources = resources
    return summary_of(trace, status=status)


def evidence(*arguments, **options):
    return {each.kind: each.evidence for each in summary(*arguments, **options).verdict.findings}


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, "used 1.2 of 32 cores and 9 of 256 GiB: ask for 4 and 16."),
        ({"cpu_cores_used": 9}, "used 9 of 256 GiB: ask for 16."),
        ({"cpu_throttled_percent": 40}, "used 9 of 256 GiB: ask for 16."),
        ({"ram_is_requested": False}, "used 1.2 of 32 cores: ask for 4."),
        ({"ram_limit_bytes": 24 * GIB}, "used 1.2 of 32 cores: ask for 4."),
        ({"peak_ram_bytes": None}, "used 1.2 of 32 cores: ask for 4."),
        ({"io_pressure_percent": 30}, "used 1.2 of 32 cores: ask for 4."),
        ({"host_ram_need_bytes": 200 * GIB}, "used 1.2 of 32 cores: ask for 4."),
        ({"host_ram_need_bytes": 60 * GIB}, "ask for 4 and 96. It may have needed 60 GiB"),
        ({"is_ram_upper_bound": True}, "and at most 9 of 256 GiB"),
        ({"peak_ram_bytes": GIB // 100}, "and under 0.1 of 256 GiB"),
        ({"peak_ram_bytes": GIB // 100, "is_ram_upper_bound": True}, "and under 0.1 of 256 GiB"),
    ],
)
def test_the_advice_is_concrete(changes, advice):
    assert advice in evidence(WASTEFUL._replace(**changes))["oversized"]


def test_each_gpu_keeps_a_core():
    assert "ask for 12 and 16" in evidence(WASTEFUL, *[{}] * 8)["oversized"]


def test_the_advice_for_several_hosts_suits_the_neediest():
    first = WASTEFUL._replace(cpu_cores_used=3.5, peak_ram_bytes=30 * GIB)
    both = over_hosts([first._replace(host_ram_need_bytes=30 * GIB), WASTEFUL])
    assert evidence(both)["oversized"] == (
        "The job used 4.7 of 64 cores and at most 39 of 512 GiB: ask for 8 and 48 on each of its"
        " 2 hosts."
    )


@pytest.mark.parametrize(
    "resources",
    [
        None,
        PLAIN,
        WASTEFUL._replace(seconds=5),
        WASTEFUL._replace(cpu_cores_allowed=6, ram_limit_bytes=30 * GIB),
    ],
)
def test_a_job_that_asked_for_nothing_or_for_little_gets_no_advice(resources):
    assert summary(resources).verdict.outcome == "nothing_found"


def test_a_job_that_failed_or_hardly_began_has_not_shown_its_needs():
    assert summary(WASTEFUL, status=1).verdict.outcome == "failed"
    assert summary(WASTEFUL, seconds=10).verdict.outcome == "too_short"


@pytest.mark.parametrize(
    ("gpu", "changes", "words"),
    [
        (STARVED, {}, "1.2 of 32 cores, so more cores would not help"),
        (STARVED, {"cpu_cores_allowed": 1.3}, "so more cores would help"),
        (STARVED, {"cpu_cores_used": 0.5, "cpu_cores_allowed": 1}, "1 of 1 core, so more"),
        (
            STARVED,
            {"cpu_throttled_percent": 45},
            "held it back 45% of the time, so more cores would",
        ),
        (STARVED, {"cpu_pressure_percent": 60}, "its cores are crowded"),
        (WAITING, {"cpu_cores_used": 31}, "CPU was full. It used 31 of 32 cores, so more"),
    ],
)
def test_starved_says_whether_more_cores_would_help(gpu, changes, words):
    found = evidence(WASTEFUL._replace(**changes), gpu)
    assert [*found] == ["starved"]
    assert words in found["starved"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "only 25% full, so more cores would not help."),
        ({"cpu_pressure_percent": 50}, "only 25% full, but it waited for a core 50% of the time"),
        ({"io_pressure_percent": 55, "read_bytes": 6e10}, "read 100.0 MB/s: the disk is the cause"),
        ({"io_pressure_percent": 1, "blocked_percent": 50}, "the disk is not the cause"),
        ({"blocked_percent": 50}, "a disk is the likely cause"),
        ({"io_pressure_percent": 55, "memory_pressure_percent": 50}, "waited for RAM 50%"),
    ],
)
def test_waiting_says_whether_the_disk_is_the_cause(changes, words):
    assert words in evidence(PLAIN._replace(**changes), WAITING)["waiting"]


@pytest.mark.parametrize(("pressure", "kind"), [(None, "waiting"), (1, "waiting"), (90, "starved")])
def test_a_job_that_sleeps_on_a_full_host_is_not_starved(pressure, kind):
    asleep = PLAIN._replace(cpu_cores_used=0.001, cpu_pressure_percent=pressure)
    trace = steady(STARVED, seconds=0)
    for second in range(1, 61):
        trace.add(second, sample(0, HEALTHY | STARVED), JobState(frozenset([OURS]), 0, 100))
    trace.resources = asleep
    assert [each.kind for each in summary_of(trace).verdict.findings] == [kind]


def test_the_summary_shows_only_what_is_known():
    def shown(resources):
        return resources_section(summary(resources)).sentences

    assert shown(
        PLAIN._replace(read_bytes=5e9, io_pressure_percent=12, cpu_pressure_percent=0)
    ) == [
        "Used 1.2 of 32 cores and at its peak 9 GiB of 256 GiB RAM. Read 5.0 GB from storage.",
        "Time spent waiting for I/O: 12%.",
    ]
    assert shown(Resources(9, peak_ram_bytes=GIB // 4, is_ram_upper_bound=True)) == [
        "Used at its peak no more than 256 MiB RAM."
    ]
    assert resources_section(summary(Resources(9))) is None
