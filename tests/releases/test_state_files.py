"""What a release's daemon left on disk has its effect after an upgrade."""

import contextlib
import fcntl
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.history import events, stored
from tests.receivers import Webhook
from tests.releases import lab
from tests.releases.answers import ask, differences
from tests.releases.staging import SECOND, Clock, Script
from tests.standin import Process

MILLISECOND = SECOND // 1000


@pytest.fixture(autouse=True)
def clock(said, gpumon, driver):
    """The same machine a minute later. It has not been rebooted, and no GPU has been reset."""
    lab.install(driver)
    for gpu in driver.gpus:
        gpu.energy_mj += 10**9
    return Clock(gpumon, said["now_ns"] + 60 * SECOND)


def saved(folder):
    (path,) = Path("lab", folder).glob("*.json")
    return path


def record_briefly(gpumon, *options):
    result = gpumon(*lab.DAEMON, "--duration=0.1", *options)
    assert result.returncode == 0, result.stderr


def assert_same_health(said, gpumon, *options):
    result = gpumon("health", "--json", *options)
    assert list(differences(said["health"], json.loads(result.stdout))) == []
    assert result.returncode == 2


def publish_status(driver):
    (path,) = Path("status").iterdir()
    folder = driver.machine.root / "run/gpumon"
    folder.mkdir()
    return Path(shutil.copy(path, folder))  # the copy has the time of now


def test_remembered_faults_are_shown_with_no_daemon(said, gpumon):
    Path("lab/history.sqlite").unlink()
    assert_same_health(said, gpumon, lab.STATE)


def test_the_daemon_keeps_remembered_faults_and_announces_no_change(said, gpumon):
    changes = len(events("health_changed", "lab"))
    record_briefly(gpumon)
    new = [row for row in stored("gpu", "lab") if row["time_ns"] > said["now_ns"]]
    assert {(row["uuid"], row["health"], row["health_reason"]) for row in new} == {
        (gpu["uuid"], gpu["health"], gpu["health_reason"]) for gpu in said["health"]["gpus"]
    }
    assert len(events("health_changed", "lab")) == changes


def test_a_reset_since_then_ends_a_remembered_fault(gpumon, driver):
    driver.gpus[lab.FAULTY].reset()
    gpus = ask(gpumon, ("health", lab.STATE, "--json"))["gpus"]
    assert [gpus[index]["health"] for index in (lab.DEGRADED, lab.FAULTY)] == [1, 0]


def test_the_status_file_of_a_stopped_daemon_tells_its_faults(said, gpumon, driver):
    publish_status(driver)
    assert_same_health(said, gpumon)


def test_the_status_file_of_a_running_daemon_is_its_verdict(said, gpumon, driver):
    driver.install()  # so only the file can name the GPUs
    with publish_status(driver).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert_same_health(said, gpumon)


def test_an_open_job_goes_on_and_one_that_has_gone_ends_under_its_id(said, gpumon, driver):
    ((words, answer),) = (pair for pair in said["answers"] if pair[0][0] == "jobs")
    before = {job["kind"]: job for job in answer["jobs"] if job["state"] == "running"}
    starts = len(events("job_start", "lab"))
    with Script("train").running(lab.OPEN_JOB) as job:
        driver.gpus[lab.WORKING].set_processes([Process(job.pid, utilization=87)])
        record_briefly(gpumon)
    assert len(events("job_start", "lab")) == starts
    after = {job["id"]: job for job in ask(gpumon, words)["jobs"]}
    assert after.keys() == {job["id"] for job in answer["jobs"]}
    old, new = before["scheduler"], after[lab.OPEN_JOB]
    assert (new["state"], new["verdict"]) == ("running", old["verdict"])
    assert new["duration_seconds"] > old["duration_seconds"] + 60
    assert old["gpu_hours"] < new["gpu_hours"] < old["gpu_hours"] + 30 / 3600
    old, new = before["program"], after[before["program"]["id"]]
    assert (new["state"], new["name"]) == ("ended", old["name"])
    assert new["energy_kwh"] >= old["energy_kwh"] > 0


def test_a_sent_alert_is_not_sent_again_and_a_waiting_one_arrives(said, gpumon, driver):
    def key(url):
        return hashlib.sha256(url.encode()).hexdigest()[:16]

    def received():
        return "\n".join(message["message"] for message in hook.messages)

    uuids = [gpu.uuid for gpu in driver.gpus]
    # The message of this new fault cannot come before one that is repeated.
    driver.gpus[lab.WORKING].set_field(lab.REPAIR_PENDING, 1)
    with contextlib.closing(Webhook()) as hook:
        path = saved("alerts-v1")  # it names the receiver by its URL, which had another port
        path.write_text(path.read_text().replace(key(said["receiver"]), key(hook.url)))
        daemon = gpumon.start(*lab.DAEMON, "--notify", hook.url)
        daemon.wait_until(lambda: uuids[lab.WORKING] in received(), "message")
        assert daemon.stop() == 0
    assert said["waiting"] in received()
    others = received().replace(said["waiting"], "", 1)
    assert uuids[lab.FAULTY] not in others and uuids[lab.DEGRADED] not in others


def test_sums_that_were_left_behind_are_stored(gpumon):
    left = json.loads(saved("sums-v1").read_text())
    assert {measurement for measurement, *_ in left} == set(lab.SUMS)
    assert all(row["time_ns"] < lab.TEN_NS for row in stored("gpu_sums", "lab"))
    record_briefly(gpumon)
    for measurement, tags, fields, time_ns in left:
        point = (dict(tags) | fields | {"time_ns": time_ns}).items()
        assert sum(point <= row.items() for row in stored(measurement, "lab")) == 1, point


def test_the_saved_clock_keeps_old_points_when_the_time_is_set_back(gpumon, clock):
    def samples():
        return {(row["time_ns"], row["gpu"]): row for row in stored("gpu", "lab")}

    before = samples()
    clock.set(lab.NINE_NS + 5 * SECOND)
    daemon = gpumon.start(*lab.DAEMON, "--polling_interval=0.1")
    daemon.wait_until(
        lambda: len({time_ns for time_ns, _ in samples().keys() - before}) > 3, "ticks"
    )
    assert daemon.stop() == 0
    after = samples()
    delays = {time_ns % (100 * MILLISECOND) for time_ns, _ in after.keys() - before}
    assert MILLISECOND in delays and 0 not in delays
    assert list(differences(before, after)) == []
