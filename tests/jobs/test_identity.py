import pytest

from gpumon.jobs.identity import PROGRAM, SCHEDULER, is_in_step
from gpumon.model.job_ids import short_job_id


@pytest.mark.parametrize(
    ("written", "stored"),
    [("12.head.example.org", "12"), ("12[3].head", "12[3]"), ("4711_3", "4711_3"), ("a.b", "a.b")],
)
def test_only_a_pbs_id_loses_its_server(written, stored):
    assert short_job_id(written) == stored


@pytest.mark.parametrize(
    ("kind", "command", "processes", "in_step"),
    [
        (PROGRAM, "python train.py", 1, True),
        (PROGRAM, "python train.py", 2, False),
        (PROGRAM, "torchrun train.py", 2, True),
        (SCHEDULER, "python train.py", 2, True),
    ],
)
def test_only_several_processes_of_a_plain_program_may_be_separate_runs(
    kind, command, processes, in_step
):
    assert is_in_step(kind, command, processes) is in_step
