"""A fault lasts through time and restarts: what cures it, and what does not."""

import json
import time
from pathlib import Path

import pytest

from gpumon.health.clear_requests import ask_to_clear


def reset_just_now(driver):
    """A counter that ran on would date the reset, by a few ms, to before the test's Xid."""
    driver.gpus[0].freeze_energy()
    driver.gpus[0].reset()


@pytest.mark.parametrize(
    ("cure", "said"),
    [
        (reset_just_now, "it was reset"),
        (lambda driver: driver.machine.reboot(), "the machine was restarted"),
        (
            lambda driver: driver.machine.log("NVRM: loading NVIDIA UNIX"),
            "the driver was loaded again",
        ),
        (lambda driver: ask_to_clear([driver.gpus[0].uuid]), "it was cleared by command"),
    ],
)
def test_a_fault_lasts_through_time_and_restarts_until_it_is_cured(driver, daemon, cure, said):
    daemon.sample()
    driver.gpus[0].log_xid(119)
    driver.gpus[0].xid(119)
    assert daemon.sample() == daemon.sample(30 * 86_400) == [2, 0]
    daemon.restart()
    assert daemon.sample() == [2, 0]
    daemon.restart(lambda: cure(driver))
    assert daemon.sample() == [0, 0]
    daemon.restart()
    assert daemon.sample() == [0, 0]
    assert daemon.xids == [119]
    assert [each["message"] for each in daemon.said("health_changed")] == [
        "GPU 0 is faulty: Xid 119, the GPU's firmware timed out: reset the GPU.",
        f"GPU 0 is healthy: {said}.",
    ]


def test_letting_go_of_the_driver_is_no_cure_but_a_reset_meanwhile_is(driver, daemon, caplog):
    def release(meanwhile):
        daemon.source.connection.release = True
        assert daemon.run(15) == [[]] * 3
        meanwhile()
        daemon.source.connection.release = False
        return daemon.sample()

    daemon.sample()
    for gpu in driver.gpus:
        gpu.xid(48)
    assert release(lambda: None) == [2, 2]
    assert release(driver.gpus[1].reset) == [2, 0]
    assert "is faulty" in caplog.text and "still faulty" not in caplog.text


@pytest.mark.parametrize(("field", "value"), [(230, 1), (4, 2)])
def test_a_counter_that_clears_shows_the_reset_of_a_gpu_with_no_energy(
    driver, daemon, field, value
):
    driver.gpus[0].energy_mj = None
    daemon.sample()
    driver.gpus[0].xid(48)
    driver.gpus[0].set_field(field, value)
    daemon.sample()
    driver.gpus[0].set_field(field, 0)
    assert daemon.sample() == [0, 0]


def test_an_xid_after_the_reset_is_not_cured_by_it(driver, daemon):
    daemon.sample()
    driver.gpus[0].energy_mj = 3 * driver.gpus[0].power_mw  # reset 3 s ago
    driver.gpus[0].xid(120)
    assert daemon.sample() == [2, 0]


@pytest.mark.parametrize(
    ("joules", "watts", "xid_age", "health"),
    [(70 * 60, 700, 30, 2), (70 * 60, 70, 90, 0), (700 * 60, 70, None, 0)],
    ids=["after it, and then busy", "logged before it", "known before it, and then busy"],
)
def test_the_load_since_a_reset_does_not_decide_what_it_cured(
    driver, daemon, monkeypatch, joules, watts, xid_age, health
):
    gpu, time_ns = driver.gpus[0], time.time_ns
    gpu.freeze_energy()
    gpu.energy_mj = 10**9
    daemon.sample()
    if xid_age is None:
        gpu.xid(120)
        daemon.sample()
    daemon.stop()
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 100 * 10**9)
    gpu.set(energy_mj=joules * 1000, power_mw=watts * 1000)  # it was reset a minute ago
    if xid_age:
        gpu.log_xid(120, seconds_ago=xid_age)
    daemon.start()
    assert (daemon.sample(), daemon.xids) == ([health, 0], [120])


def test_clearing_a_contained_ecc_error_makes_no_fault_of_its_count(driver, daemon):
    daemon.sample()
    driver.gpus[0].xid(94)
    driver.gpus[0].set_field(4, 1)
    assert daemon.sample() == [1, 0]
    daemon.restart(lambda: ask_to_clear([driver.gpus[0].uuid]))
    assert daemon.sample() == [0, 0]
    driver.gpus[0].set_field(4, 2)
    assert daemon.sample() == [2, 0]


def test_an_xid_after_a_clearing_counts_again(driver, daemon):
    driver.gpus[0].log_xid(119, seconds_ago=6)
    daemon.sample()
    ask_to_clear([driver.gpus[0].uuid])
    assert daemon.sample() == [0, 0]
    driver.gpus[0].log_xid(119)
    assert (daemon.sample(), daemon.xids) == ([2, 0], [119, 119])


def test_clearing_accepts_a_difference_but_not_a_failed_remap(driver, daemon):
    driver.gpus[0].power_limit_mw = 300_000
    driver.gpus[1].set_field(145, 1)
    assert daemon.sample() == [1, 2]
    ask_to_clear([gpu.uuid for gpu in driver.gpus])
    assert daemon.run(30) == [[0, 2]] * 6
    daemon.restart(driver.machine.reboot)
    assert daemon.sample() == [0, 2]
    assert len(daemon.said("health_changed")) == 3


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "problems": 3}'])
def test_a_damaged_memory_gets_one_warning(driver, daemon, caplog, monkeypatch, text):
    monkeypatch.setattr("gpumon.model.errors.log.handlers", [caplog.handler])
    monkeypatch.setattr("gpumon.model.errors.log.propagate", False)
    daemon.sample()
    daemon.stop()
    (path,) = Path("state").rglob(f"{driver.gpus[0].uuid}.json")
    assert json.loads(path.read_text())["version"] == 1
    path.write_text(text)
    daemon.start()
    assert daemon.sample() == [0, 0]
    assert caplog.text.count("its faults are forgotten") == 1
