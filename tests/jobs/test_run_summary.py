import pickle

import pytest

from gpumon.jobs.trace import Trace
from gpumon.model.catalogue import MIG, PID
from gpumon.model.points import Point
from gpumon.sources.processes.tree import JobState
from tests.traces import GIB, HEALTHY, OURS, sample, steady, summary_of, tags

JOB = JobState(frozenset([OURS]))


def test_figures_cover_the_time_in_which_each_gpu_was_held():
    def first(t):
        memory = (60 if t == 7 else 40) * GIB
        use = 20 if t % 4 == 0 else 100
        return {"utilization_percent": use, "energy_joules": 500 * t, "memory_used_bytes": memory}

    def second(t):
        is_held = 20 < t <= 30 or 50 < t <= 60
        return {"utilization_percent": 50, "energy_joules": 300 * t, "pid": OURS * is_held}

    summary = summary_of(steady(first, second, {"pid": 7}, seconds=80), kwh=0.36, gpu_hour=3.6)
    (_, one), (_, two) = summary.gpus
    assert one[:4] == (80, 80, 20, 100)
    assert (one.peak_memory_bytes, one.energy_joules) == (60 * GIB, 500 * 79)
    assert (two.held_seconds, two.energy_joules, two.energy_estimated) == (20, 300 * 20, False)
    assert summary.total[:2] == (100, 74)
    assert summary.total.cost == pytest.approx(45_500 / 1e7 + 0.1)


def test_energy_is_estimated_from_power_or_else_unknown():
    estimated = summary_of(steady({}, seconds=11)).total
    assert (estimated.energy_joules, estimated.energy_estimated) == (5500, True)
    assert estimated.cost is None
    summary = summary_of(steady({}, {"power_watts": None}), kwh=0.3, gpu_hour=2)
    assert summary.total.energy_joules is summary.total.cost is None
    assert "cost is not known" in summary.verdict.notes[-1]


def test_a_gap_is_not_filled_in():
    trace = Trace("vision", 1.0)
    for second in (*range(1, 11), *range(111, 121)):
        trace.add(second, sample(0, HEALTHY | {"energy_joules": 100 * second}), JOB)
    summary = summary_of(trace)
    assert (summary.total.held_seconds, summary.total.energy_joules) == (20, 1800)
    assert "1 min 40 s had no samples" in summary.verdict.notes[0]


def test_a_mig_job_gets_its_instances_figures_and_no_blame_for_a_neighbour():
    gpu, own, other = sample(0, HEALTHY | {"utilization_percent": None, "other": ("student", 9, 0)})
    own = Point(PID, own.tags, {"pid": OURS, "mig_instance": 7}, 0)
    other.fields["mig_instance"] = 8
    readings = {"memory_used_bytes": 3 * GIB, "memory_free_bytes": 7 * GIB}
    readings |= {"memory_total_bytes": 10 * GIB, "sm_active_percent": 12.0}
    instance = Point(MIG, (*tags(0), ("mig_instance", "7")), readings, 0)
    trace = Trace("vision", 1.0)
    trace.add(1, [gpu, own, other, instance], JOB)
    summary = summary_of(trace)
    assert summary.total[4:8] == (12, 45, 3 * GIB, 10 * GIB)
    assert summary.verdict.outcome == "not_judged"
    assert "whole board's" in summary.verdict.notes[0]


def test_weeks_take_no_more_memory_than_hours_and_sums_stay_exact():
    trace, sizes = Trace("vision", 600.0), []
    for number in range(1, 8001):  # 8 weeks
        values = {"utilization_percent": number % 2 * 100, "other": (f"user{number}", 20, 0)}
        trace.add(600 * number, sample(0, HEALTHY | values), JOB)
        if number in (500, 8000):
            sizes.append(len(pickle.dumps(trace)))
    assert sizes[1] < 1.1 * sizes[0] < 600_000
    assert summary_of(trace).total[:2] == (600 * 8000, 50)
    assert sum(bucket.seconds for bucket in trace.gpus()[0].timeline.buckets) == 600 * 8000
