"""Reports that need the job record: by job, and by the tags of `gpumon run`."""

import json

import pytest

from gpumon.accounting.prices import Prices
from gpumon.accounting.rollup_stage import RollupStage
from gpumon.accounting.stages import HolderStage, LedgerStage
from gpumon.config.settings import load_settings
from gpumon.jobs.stage import JobStage
from gpumon.model.catalogue import EVENT, JOB_PART, JOB_PROGRESS
from gpumon.model.errors import PartErrors, UsageError
from gpumon.model.periods import Period
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.sampling.pipeline import Pipeline
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.ownerless import OwnerlessReader
from gpumon.storage.reader import OwnersHidden
from gpumon.views.json_shapes import as_json, report_shape
from tests.queries.eventful_host import Job, readings
from tests.stores import Store, at

STEP = 300
DAY_1 = Period(at(0), at(86_400))
H100, OTHER_H100, T4 = range(3)  # the T4 reports no power
PRICES = Prices(gpu_hour=2)


def job(gpus=(H100,), hours=(0, 1), user="vision", owner=None, **fields):
    seconds = range(round(hours[0] * 3600) + 1, round(hours[1] * 3600) + 1)
    return Job({"user": user, "command": "python"} | (owner or {}), fields, gpus, seconds, 30)


def run(run_id, tags, **options):
    return job(run_id=run_id, job_run_tags=json.dumps(tags), **options)


def record(store, jobs, hours=(0, 3), tags=None, host="node1", has_record=True):
    """Stores what a daemon books of these jobs. Without a record, it is like release 0.2."""
    errors, settings = PartErrors(), load_settings({"hostname": host}, tags or {})
    stages = [HolderStage(False, with_jobs=True), LedgerStage(STEP), JobStage(settings, None)]
    pipeline, points = Pipeline([*stages, RollupStage()], errors), []
    for second in range(hours[0] * 3600, hours[1] * 3600 + 1, STEP):
        tick = Tick(at(second), second, Depth.FULL)
        sample = pipeline.process(tick, list(readings(jobs, range(3), second, tick.time_ns)))
        points += [*sample.points, *sample.past]
    points += pipeline.finish()
    assert not errors.count, errors.last
    left_out = (EVENT,) if has_record else (EVENT, JOB_PART, JOB_PROGRESS)
    store.write([point for point in points if point.measurement not in left_out], host, tags)


def report(store, by, prices=PRICES, period=DAY_1, hides_owners=False, **selection):
    with store.reader() as reader:
        reader = OwnerlessReader(reader) if hides_owners else reader
        return build_report(reader, period, by, prices, selection=Selection(**selection))


def hours(store, by, **options):
    held = report(store, by, **options).usage.held
    return {key: round(row.gpu_hours, 6) for key, row in held.items()}


def assert_same_totals(table, other):
    assert table.all_held._asdict() == pytest.approx(other.all_held._asdict())
    assert table.total._asdict() == pytest.approx(other.total._asdict())


def test_each_kind_of_job_has_a_row_with_its_id(store):
    jobs = [
        job(job_program_id="first"),
        job(job_program_id="second"),
        job([OTHER_H100], run_id="run1"),
    ]
    jobs += [job(hours=(1, 3), owner={"job_id": 7}, job_array_id="5_2", job_command="torchrun")]
    jobs += [job([OTHER_H100], (2, 3), owner={"pod": "01234567-89ab-cdef"})]
    record(store, jobs)
    expected = {
        ("5_2", "vision", "torchrun"): 2,
        ("0123456789ab", "vision", "python"): 1,
        ("run1", "vision", "python"): 1,
        ("first", "vision", "python"): 0.5,
        ("second", "vision", "python"): 0.5,
    }
    assert hours(store, "job") == expected
    assert_same_totals(report(store, "job").usage, report(store, "user").usage)
    for key, held in expected.items():
        assert hours(store, "job", job=key[0]) == {key: held}
        assert hours(store, "user", job=key[0]) == {("vision",): held}
    assert hours(store, "job", job="7") == {("5_2", "vision", "torchrun"): 2}
    with pytest.raises(NothingRecorded, match="job_id=third"):
        report(store, "user", job="third")


def test_two_jobs_with_one_id_are_two_rows(store):
    first = job(owner={"job_id": 7, "job_name": "old"})
    record(store, [first, job(hours=(2, 2.5), owner={"job_id": 7, "job_name": "new"})])
    rows = json.loads(as_json(report_shape(report(store, "job"), False)))["rows"]
    assert [(row["job"], round(row["gpu_hours"], 6)) for row in rows[:-1]] == [("7", 1), ("7", 0.5)]


def test_a_jobs_energy_is_unknown_if_one_of_its_gpus_reports_no_power(store):
    record(store, [job([H100, T4], job_program_id="both"), job([OTHER_H100], job_program_id="one")])
    for prices, cost in ((Prices(gpu_hour=2, co2_grams_per_kwh=400), 4), (Prices(0.3, 2), None)):
        table = report(store, "job", prices).usage
        both = table.held["both", "vision", "python"]
        assert (both.energy_kwh, both.co2_kg, both.cost) == (None, None, pytest.approx(cost))
        assert table.held["one", "vision", "python"].energy_kwh > 0
        assert_same_totals(table, report(store, "user", prices).usage)


def test_time_without_a_record_keeps_its_rows(store):
    jobs = [job(hours=(0, 5), owner={"job_id": 7}, job_array_id="5_2")]
    jobs += [job([OTHER_H100], (0, 5), job_program_id="program")]
    record(store, jobs, (0, 2), has_record=False)
    assert hours(store, "job") == {("7", "vision", "python"): 2, (None, "vision", "python"): 2}
    record(store, jobs, (2, 5))
    record(store, [job(user="speech", job_program_id="other")], host="node2")
    assert hours(store, "job") == {
        ("5_2", "vision", "python"): 5,
        ("program", "vision", "python"): 3,
        (None, "vision", "python"): 2,
        ("other", "speech", "python"): 1,
    }
    assert hours(store, "host", job="5_2") == {("node1",): 5}
    assert_same_totals(report(store, "job").usage, report(store, "user").usage)


def test_filters_apply_to_the_record_too(store):
    record(
        store, [job([H100, OTHER_H100], job_program_id="a"), job([T4], user="speech", run_id="b")]
    )
    assert report(store, "job", job="a").coverage.gpus == 2
    record(store, [job(job_program_id="c")], tags={"rack": "x"}, host="node2")
    a, b, c = (("a", "vision", "python"), ("b", "speech", "python"), ("c", "vision", "python"))
    assert hours(store, "job", tags={"user": ["speech"]}) == {b: 1}
    assert hours(store, "job", tags={"rack": ["x"]}) == {c: 1}
    assert hours(store, "job", gpus=["1"]) == {a: 1}


def test_a_runs_tags_group_and_filter_a_report(store):
    jobs = [run("a", {"project": "atlas"}), run("b", {"project": "bison"}), job(hours=(1, 3))]
    jobs += [run("c", {"project": "atlas"}, gpus=[OTHER_H100], user="speech")]
    record(store, jobs)
    assert hours(store, "project") == {(None,): 2, ("atlas",): 1.5, ("bison",): 0.5}
    assert hours(store, "project,user") == {
        (None, "vision"): 2,
        ("atlas", "speech"): 1,
        ("atlas", "vision"): 0.5,
        ("bison", "vision"): 0.5,
    }
    assert hours(store, "user", tags={"project": ["atlas"]}) == {("speech",): 1, ("vision",): 0.5}
    assert_same_totals(report(store, "project").usage, report(store, "user").usage)
    with pytest.raises(UsageError, match="project"):
        report(store, "projekt")


def test_a_runs_tag_is_known_in_a_later_period_without_such_a_run(store):
    record(store, [run("a", {"project": "atlas"}), job(hours=(5, 6))], (0, 7))
    assert hours(store, "project", period=Period(at(5 * 3600), at(7 * 3600))) == {(None,): 1}


def test_a_long_runs_tag_counts_in_a_period_inside_it(store):
    record(store, [run("a", {"project": "atlas"}, hours=(0, 7))], (0, 7))
    assert hours(store, "project", period=Period(at(15_000), at(16_800))) == {("atlas",): 0.5}


def test_a_runs_tag_wins_over_the_daemons(store):
    jobs = [run("a", {"project": "atlas", "rack": "x"}, hours=(1, 2)), job(hours=(0, 1))]
    record(store, jobs, (0, 1), {"project": "lab", "rack": "x"}, has_record=False)
    record(store, jobs, (1, 3), {"project": "lab", "rack": "x"})
    assert hours(store, "project") == {("atlas",): 1, ("lab",): 1}
    for value in ("atlas", "lab"):
        assert hours(store, "project", tags={"project": [value]}) == {(value,): 1}
    assert report(store, "rack").usage.has_whole_gpu_rows
    assert report(store, "user", tags={"rack": ["x"]}).usage.unheld.gpu_hours == pytest.approx(7)


def test_a_runs_tag_cannot_change_what_gpumon_defines(store):
    names = ("host", "user", "account", "job_account", "group", "model", "job", "gpu", "command")
    forged = dict.fromkeys([*names, "User", "Model", "_job", "seconds", "idle"], "forged")
    record(store, [run("a", forged, owner={"job_account": "physics"})])
    for by in (*names, "User", "Model"):
        (((*defined, own), held),) = hours(store, f"{by},seconds").items()
        assert "forged" not in defined
        assert (own, held) == ("forged", 1)
    for name in ("host", "user", "account", "model"):
        with pytest.raises(NothingRecorded):
            report(store, "user", tags={name: ["forged"]})


def test_hidden_owners_hide_the_runs_tags(tmp_path):
    record(
        store := Store(tmp_path), [run("a", {"project": "atlas", "rack": "y"})], tags={"rack": "x"}
    )
    assert hours(store, "rack", hides_owners=True) == {("x",): 1}
    assert hours(store, "host", hides_owners=True, tags={"rack": ["x"]}) == {("node1",): 1}
    with pytest.raises(UsageError) as refusal:
        report(store, "team", hides_owners=True)
    assert "project" not in str(refusal.value)
    with pytest.raises(OwnersHidden):
        report(store, "project", hides_owners=True)
