"""A claim lasts while any process of its job lives."""

import os
import signal
import sys
from pathlib import Path

import pytest

from gpumon.sources.claims.names import is_name_held
from gpumon.sources.system import user_name
from tests.free.test_queue import SHOW_GPUS, fields_of
from tests.support import program, wait_for

JOB = ["sh", "-c", "echo $$ > pid; until [ -e done ]; do sleep 0.05; done"]
DETACHES = f"""
from subprocess import DEVNULL, Popen
Popen({JOB}, env={{}}, start_new_session=True, stdout=DEVNULL, stderr=DEVNULL)
"""


def claimed(gpus):
    return ["claimed_since_seconds" in fields for fields in fields_of(gpus)]


def wait_for_job():
    wait_for(Path("pid").exists)


def assert_claimed_until_the_job_ends(gpumon, gpus):
    refused = gpumon("run", "--free=2", "--wait=0", "true")
    assert refused.returncode == 75 and "1 claimed, 1 free" in refused.stderr
    Path("done").touch()
    wait_for(lambda: not any(claimed(gpus)) and not is_name_held(gpus[0].uuid))


@pytest.mark.parametrize("options", [[], ["--profile"]])
def test_a_claim_outlives_its_killed_run(gpumon, gpus, start_as, options):
    run = start_as(61001, "run", "--free=1", *options, *JOB)
    wait_for_job()
    run.signal(signal.SIGKILL)
    run.wait()
    assert fields_of(gpus)[0]["claimed_by"] == user_name(os.getuid() or 61001)
    assert is_name_held(gpus[0].uuid)  # which is all that release 0.2 looks at
    assert_claimed_until_the_job_ends(gpumon, gpus)


def test_a_claim_follows_a_job_that_has_kept_nothing_of_its_parent(gpumon, gpus):
    """The call returns only if the claim holds neither of its pipes. Its stdin is closed."""
    gpumon.command = ["sh", "-c", 'exec "$@" <&-', "sh", *gpumon.command]
    assert gpumon("run", "--free=1", "--no_owners", sys.executable, "-c", DETACHES).returncode == 0
    assert "claimed_by" not in fields_of(gpus)[0]
    assert_claimed_until_the_job_ends(gpumon, gpus)


def test_a_plain_run_claims_the_gpu_that_it_names(gpumon, gpus):
    named = {"CUDA_VISIBLE_DEVICES": "0"}
    gpumon.start("run", *JOB, env=named)
    wait_for(lambda: claimed(gpus) == [True, False])
    gpumon.start("run", *JOB, env=named).wait_for_output("Another run has claimed")
    assert_claimed_until_the_job_ends(gpumon, gpus)


@pytest.fixture
def mixed(gpus, driver):
    driver.install("geforce", "h100")
    return driver.gpus


def test_an_index_among_different_models_claims_no_gpu(gpumon, mixed):
    gpumon.start("run", *JOB, env={"CUDA_VISIBLE_DEVICES": "0"}).wait_for_output("claims no GPU")
    assert claimed(mixed) == [False, False]


@pytest.mark.parametrize(
    ("value", "order", "expected"),
    [
        ("1", "PCI_BUS_ID", [False, True]),
        ("{uuid}", "FASTEST_FIRST", [False, True]),
        ("1,0", "FASTEST_FIRST", [True, True]),
    ],
)
def test_certain_names_among_different_models_are_claimed(gpumon, mixed, value, order, expected):
    named = {"CUDA_VISIBLE_DEVICES": value.format(uuid=mixed[1].uuid), "CUDA_DEVICE_ORDER": order}
    gpumon.start("run", *JOB, env=named)
    wait_for(lambda: claimed(mixed) == expected)


def test_a_claim_is_seen_from_outside_a_container(gpumon, gpus):
    command = gpumon.command
    own_folders = 'mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && "$@"'
    namespaces = ("--map-root-user", "--net", "--ipc", "--pid", "--fork", "--mount-proc")
    gpumon.command = [program("unshare"), *namespaces, "sh", "-c", own_folders, "sh", *command]
    run = gpumon.start("run", "--free=1", *JOB)
    gpumon.command = command
    run.wait_until(Path("pid").exists, "job")
    assert fields_of(gpus)[0]["claimed_by"] == user_name(os.getuid())
    assert_claimed_until_the_job_ends(gpumon, gpus)


@pytest.mark.parametrize(
    "asking", [("run", "--quiet", "--free=1", *SHOW_GPUS), ("top", "--free=1")]
)
def test_a_job_may_hand_its_own_gpus_to_further_runs(gpumon, gpus, asking):
    inner = [*gpumon.command, *asking]
    script = 'touch pid; until [ -e done ]; do sleep 0.05; done; "$@"'
    outer = gpumon.start("run", "--free=2", "sh", "-c", script, "sh", *inner)
    wait_for_job()
    earlier = gpumon.start("run", "--free=1", "true")
    earlier.wait_for_output("2 claimed")
    Path("done").touch()
    assert outer.wait() == 0 and gpus[0].uuid in outer.output()
    assert earlier.wait() == 0
