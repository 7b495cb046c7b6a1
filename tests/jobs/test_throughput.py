"""The sums over ranks and runs, and the share of tensor peak."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumon.jobs.throughput import GpuUse, Throughput
from gpumon.jobs.throughput_sums import sum_of_ranks
from gpumon.jobs.work_done import throughput_of_runs, with_throughput
from gpumon.views.json_shapes.jobs import run_shape
from gpumon.views.tensor_peak import tensor_peak_section
from gpumon.views.throughput import throughput_section
from tests import traces
from tests.queries.test_jobs import between, opened, record
from tests.traces import steady, summary_of

USES = (GpuUse(3600, 2000, "NVIDIA H200"),)


def part(start, steps, **more):
    """Each step takes 2 s, and has 10 tokens."""
    rates = {"seconds_per_step": 2, "tokens_per_second": 5}
    times = {"start_time": 1000 + start, "seconds": 2 * (steps - 1)}
    return Throughput(steps, tokens=10 * steps, **rates, **times, **more)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(2, 100), min_size=1, max_size=5), st.integers(1, 8), st.booleans())
def test_trainings_add_up_and_ranks_do_not(lengths, ranks, are_ranks_known):
    trainings = [part(500 * at, steps, world_size=ranks) for at, steps in enumerate(lengths)]
    total = sum_of_ranks([trainings] * ranks if are_ranks_known else [trainings * ranks])
    assert (total.steps, total.ranks) == (sum(lengths), ranks)
    assert total.tokens == 10 * ranks * sum(lengths)
    assert (total.seconds_per_step, total.tokens_per_second) == pytest.approx((2, 5 * ranks))


@pytest.mark.parametrize("ranks", [1, 2])
def test_separate_trainings_at_once_have_tokens_but_no_steps(ranks):
    total = sum_of_ranks([[part(0, 30, world_size=ranks), part(1, 20, world_size=ranks)]] * ranks)
    assert (total.steps, total.seconds_per_step, total.tokens) == (None, None, 500 * ranks)
    assert (
        "separate trainings"
        in throughput_section(summary_of(steady({})).with_details(throughput=total)).sentences[-1]
    )
    job = throughput_of_runs([total, part(500, 10)], True)
    assert (job.steps, job.tokens) == (None, 500 * ranks + 100)


def test_known_ranks_need_not_overlap():
    assert sum_of_ranks([[part(0, 5)], [part(100, 5)]]).steps == 5


def test_the_runs_on_two_hosts_are_one_training():
    runs = [part(late, 100, ranks=8, world_size=16, uses=USES, cost=3) for late in (0, 0.01)]
    job = throughput_of_runs(runs, True)
    assert (job.steps, job.tokens, job.ranks, job.world_size) == (100, 2000, 16, 16)
    assert job.tokens_per_second == pytest.approx(10, rel=0.001)
    assert (job.joules_per_token, job.cost_per_million_tokens) == pytest.approx((2, 3000))


def test_a_host_that_counted_nothing_makes_the_energy_of_a_token_unknown():
    job = throughput_of_runs([part(0, 100, uses=USES, cost=3)], False)
    assert (job.tokens, job.joules_per_token, job.cost) == (1000, None, None)


def test_a_run_with_unknown_tokens_is_not_hidden_by_a_sum():
    spoilt = sum_of_ranks([[part(0, 100, left_out_tokens=2)]])
    assert throughput_of_runs([spoilt, part(500, 900)], True).tokens is None


@pytest.mark.parametrize(("second_start", "tokens"), [(30, None), (100, 14)])
def test_runs_that_may_have_scraped_one_server_are_not_added(second_start, tokens):
    runs = [Throughput(tokens=7, start_time=start, seconds=60) for start in (1, second_start)]
    job = throughput_of_runs(runs, True)
    assert (job and job.tokens) == tokens


@pytest.mark.parametrize(("own_tokens", "tokens"), [(None, 7), (50, 50)])
@pytest.mark.parametrize("order", [1, -1])
def test_steps_and_a_server_in_one_run(order, own_tokens, tokens):
    summary = summary_of(steady({}))
    for counted in [part(0, 5)._replace(tokens=own_tokens), Throughput(tokens=7)][::order]:
        summary = with_throughput(summary, counted)
    work = summary.details.throughput
    assert (work.steps, work.tokens, work.joules) == (5, tokens, summary.total.energy_joules)


def test_tensor_peak_takes_activity_and_clock_from_the_same_sample():
    def throttled(second):
        return {"tensor_active_percent": 80 * (second % 2), "sm_clock_mhz": 915 * (2 - second % 2)}

    summary = summary_of(steady(throttled, {"tensor_active_percent": 60, "sm_clock_mhz": 1830}))
    assert [row.tensor_peak_percent for _, row in summary.gpus] == pytest.approx([20, 60])
    assert summary.total.tensor_peak_percent == pytest.approx(40)
    assert tensor_peak_section(summary).sentences == ["40% in all, 20% on GPU 0, 60% on GPU 1."]


def test_of_many_gpus_the_lowest_and_the_highest_share_are_named():
    gpus = [{"tensor_active_percent": 90 - 10 * n, "sm_clock_mhz": 1830} for n in range(9)]
    (sentence,) = tensor_peak_section(summary_of(steady(*gpus))).sentences
    assert sentence == "50% in all, from 10% on GPU 8 to 90% on GPU 0."


@pytest.mark.parametrize("missing", ["tensor_active_percent", "sm_clock_mhz"])
def test_tensor_peak_needs_both_readings_of_every_gpu(missing):
    summary = summary_of(steady({}, {missing: None}))
    assert [row.tensor_peak_percent is None for _, row in summary.gpus] == [False, True]
    assert summary.total.tensor_peak_percent is None
    assert [gpu["tensor_peak_clock"] for gpu in run_shape(summary)["gpus"]] == ["rated", None]
    assert tensor_peak_section(summary_of(steady({missing: None}))) is None


def test_a_card_with_no_rated_clock_is_held_to_its_own_highest(monkeypatch):
    tags = (("gpu", "0"), ("model", "NVIDIA H200 NVL"), ("uuid", "GPU-0"))
    monkeypatch.setattr(traces, "tags", lambda index: tags)
    summary = summary_of(steady({"sm_clock_mhz": 990}))
    assert summary.total.tensor_peak_percent == pytest.approx(45 / 2)
    assert "H200 NVL is not known" in tensor_peak_section(summary).remarks[1]
    assert run_shape(summary)["total"]["tensor_peak_clock"] == "highest"
    assert summary_of(steady({"sm_clock_max_mhz": None})).total.tensor_peak_percent is None


def test_a_stored_job_has_its_tensor_peak(store):
    for host, clock in {"node1": 1830, "node2": 915}.items():
        record(store, host, between(10, 50, {"sm_clock_mhz": clock}), owner={"job_id": 7})
    job = opened(store, "7")
    assert [gpu["tensor_peak_percent"] for gpu in job["gpus"]] == pytest.approx([45, 22.5])
    assert job["total"]["tensor_peak_percent"] == pytest.approx(33.75)
