"""Which cause each kind of time gets."""

import pytest

from gpumon.accounting.prices import Prices
from gpumon.jobs.findings import kinds
from gpumon.model.causes import Cause
from gpumon.queries.jobs import list_jobs
from gpumon.queries.selection import Selection
from tests.causes.lab import (
    IDLES,
    MAY_SPIN,
    SPINS,
    STARVES,
    UNREADABLE,
    WORKS,
    Phase,
    between,
    minutes_of,
    recording,
    report,
    run_end,
)
from tests.stores import Store, at, happening


@pytest.fixture
def history(tmp_path):
    return Store(tmp_path)


def causes(store, *arguments, **options):
    return minutes_of(report(store, *arguments, **options).causes.totals)


def watts(found, cause):
    usage = found.causes.totals[cause]
    return 1000 * usage.energy_kwh / usage.gpu_hours


def test_a_job_that_works_and_then_hangs_has_its_hung_hours_in_their_period(store):
    store.write(recording([Phase("7", (0, 180), WORKS), Phase("7", (180, 300), SPINS)], (0, 300)))
    found = report(store)
    assert minutes_of(found.causes.totals) == {"at_work": 180, "hung": 120}
    assert watts(found, Cause.HUNG) == pytest.approx(120, rel=0.03)
    assert causes(store, period=between(0, 180)) == {"at_work": 180}
    assert causes(store, period=between(170, 240)) == {"at_work": 10, "hung": 60}
    (job,) = found.causes.worst_jobs[Cause.HUNG]
    assert (job.id, job.user, job.advice) == ("7", "vision", kinds()["hang"].advice)
    assert job.cost == pytest.approx(found.causes.totals[Cause.HUNG].cost)


def test_a_hang_never_books_the_minutes_of_an_earlier_hour(history):
    history.write(recording([Phase("7", (0, 58), WORKS), Phase("7", (58, 120), SPINS)], (0, 120)))
    hours = [minutes_of(totals) for _, totals in report(history, every="hour").causes.periods]
    assert hours == [{"at_work": 58, "not_known": 2}, {"hung": 60}]


def test_a_period_that_begins_in_a_hangs_first_minutes_has_no_more_than_its_time(history):
    history.write(recording([Phase("7", (0, 20), WORKS), Phase("7", (20, 60), SPINS)], (0, 60)))
    assert causes(history, period=between(23, 50)) == {"hung": 27}


def test_the_idle_rank_of_a_hang_is_hung_too(history):
    phases = [Phase("7", (0, 30), WORKS, gpu) for gpu in (0, 1)]
    phases += [Phase("7", (30, 60), SPINS, 0), Phase("7", (30, 60), IDLES, 1)]
    history.write(recording(phases, (0, 60), gpus=2))
    assert causes(history) == {"at_work": 60, "hung": 60}


def test_a_short_spin_is_work_and_a_long_doubt_is_not_known(history):
    phases = [Phase("7", (10, 13), SPINS), Phase("7", (30, 50), MAY_SPIN)]
    not_much_more = (95, 40, 450, 5)
    history.write(recording([*phases, Phase("7", (0, 60), not_much_more)], (0, 60)))
    assert causes(history) == {"at_work": 40, "not_known": 20}


@pytest.mark.parametrize(("does", "cause"), [(IDLES, "held_but_idle"), (SPINS, "not_known")])
def test_a_server_without_requests_is_not_hung(history, does, cause):
    phases = [Phase("7", (0, 20), WORKS), Phase("7", (20, 60), does)]
    history.write(recording([each._replace(command="vllm serve") for each in phases], (0, 60)))
    assert causes(history) == {"at_work": 20, cause: 40}


def test_only_the_waiting_share_of_a_starved_job_is_waiting(history):
    history.write(recording([Phase("7", (0, 200), STARVES)], (0, 200)))
    found = report(history)
    minutes = minutes_of(found.causes.totals)
    assert minutes == pytest.approx({"at_work": 50, "waiting_for_input": 150}, abs=3)
    (job,) = found.causes.worst_jobs[Cause.WAITING_FOR_INPUT]
    assert job.advice == kinds()["starved"].advice


def test_idle_time_has_its_own_energy(history):
    history.write(recording([Phase("7", (0, 60), WORKS), Phase("7", (60, 240), IDLES)], (0, 240)))
    found = report(history)
    assert minutes_of(found.causes.totals) == {"at_work": 60, "held_but_idle": 180}
    assert watts(found, Cause.HELD_BUT_IDLE) == pytest.approx(80, rel=0.03)
    assert not found.causes.notes


@pytest.mark.parametrize(
    ("status", "fields", "cause"),
    [
        (1, {}, "failed"),
        (139, {"run_signal": 11}, "failed"),
        (137, {"run_has_failed": 1}, "failed"),
        (0, {}, "at_work"),
        (130, {"run_signal": 2}, "at_work"),
        (143, {}, "at_work"),
        (137, {"run_signal": 9}, "at_work"),
        (1, {"run_has_failed": 0}, "at_work"),
    ],
)
def test_only_a_known_failure_counts_and_it_reaches_back(history, status, fields, cause):
    phases = [Phase("a", (0, 20), IDLES), Phase("a", (20, 150), WORKS)]
    history.write([*recording(phases, (0, 150)), run_end("a", (0, 150), status, **fields)])
    assert causes(history, period=between(0, 60)) == {"held_but_idle": 20, cause: 40}


@pytest.mark.parametrize(
    ("minute", "code", "health", "cause"),
    [(58, 79, 2, "failed"), (20, 79, 2, "at_work"), (58, 63, 1, "at_work")],
)
def test_a_job_that_ends_after_a_fatal_fault_has_failed_on_all_hosts(
    store, minute, code, health, cause
):
    fault = happening(at(60 * minute), "xid", 0, code=code, health=health, fault_jobs="7")
    for host, more in (("node1", [fault]), ("node2", [])):
        store.write([*recording([Phase("7", (0, 60), WORKS)], (0, 70), host), *more], host)
    assert causes(store) == {cause: 120, "unheld": 20}


def test_slurms_failure_is_for_one_life_of_a_job_id(history):
    failure = happening(at(60 * 32), "job_failed", job_id="7", duration_seconds=60 * 32)
    phases = [Phase("7", (0, 30), WORKS), Phase("7", (40, 60), WORKS)]
    history.write([*recording(phases, (0, 60)), failure])
    assert causes(history) == {"at_work": 20, "failed": 30, "unheld": 10}


@pytest.mark.parametrize("minutes", [(0, 10), (0, 90)])
def test_the_list_of_failed_jobs_has_those_that_slurm_or_a_fault_has_ended(store, minutes):
    phases = [Phase(job_id, (0, 60), WORKS, gpu) for gpu, job_id in enumerate("789")]
    by_slurm = happening(at(60 * 62), "job_failed", job_id="7", duration_seconds=60 * 62)
    fault = happening(at(60 * 58), "xid", 1, code=79, health=2, fault_jobs="8")
    store.write([*recording(phases, (0, 70), gpus=3), by_slurm, fault])
    with store.reader() as reader:
        request = (between(*minutes), at(60 * 90), Selection(), Prices(), "start", {"failed"})
        assert sorted(job.id for job in list_jobs(reader, *request).jobs) == ["7", "8"]


def test_the_advice_for_a_run_is_that_of_its_own_verdict(history):
    end = run_end("a", (0, 60), 0, verdict_codes="waiting")
    history.write([*recording([Phase("a", (0, 60), STARVES)], (0, 60)), end])
    (job,) = report(history).causes.worst_jobs[Cause.WAITING_FOR_INPUT]
    assert job.advice == kinds()["waiting"].advice


def test_a_drained_or_faulty_gpu_is_out_of_service_once_no_one_holds_it(history):
    def boards(index, minute):
        return [{"drained_since_seconds": 1}, {"health": 2}, {"health": 1}][index]

    history.write(recording([Phase("7", (0, 20), WORKS)], (0, 60), gpus=3, boards=boards))
    assert causes(history) == {"at_work": 20, "unheld": 60, "out_of_service": 100}


def test_unknown_utilization_and_unattributed_time_are_not_known(history):
    def boards(index, minute):
        return {"processes": None} if index else {}

    history.write(recording([Phase("7", (0, 60), UNREADABLE)], (0, 60), gpus=2, boards=boards))
    assert causes(history) == {"not_known": 120}


@pytest.mark.parametrize("option", ["no_owners", "is_old"])
def test_time_that_no_one_judged_is_not_called_work(history, option):
    phases = [Phase("7", (0, 30), WORKS), Phase("7", (30, 60), SPINS), Phase("7", (60, 120), IDLES)]
    history.write(recording(phases, (0, 180), **{option: True}))
    found = report(history)
    assert minutes_of(found.causes.totals) == {"held_but_idle": 60, "unheld": 60, "not_known": 60}
    assert 49 < watts(found, Cause.HELD_BUT_IDLE) < 82
    assert any("estimated" in note for note in found.causes.notes) == (option == "is_old")


def test_hidden_owners_have_the_causes_and_no_jobs(history):
    history.write(recording([Phase("7", (0, 30), WORKS), Phase("7", (30, 60), SPINS)], (0, 60)))
    found = report(history, "host,cause", hides_owners=True)
    assert minutes_of(found.causes.totals) == {"at_work": 30, "hung": 30}
    assert not any(found.causes.worst_jobs.values())
