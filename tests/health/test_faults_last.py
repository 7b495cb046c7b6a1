"""Xids, from the driver and from the kernel log: what they leave, and what cures that."""

import json
import time
from pathlib import Path

import pytest

from gpumon.agent.health.exchange import ask_to_clear
from gpumon.health.xids import XIDS
from gpumon.sampling.schedule import Depth
from tests.support import wait_for

FATAL_LINK = "NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x0 0x0)"
MILD_LINK = "pid=7, name=a Fatal XC0 i0, RLW_RXPIPE Nonfatal XC0 i0 Link 13 (0x0 0x0)"
# The numbers for which NVIDIA's catalogue gives an action or a meaning.
CATALOGUE = {8, 11, 13, 25, 31, 32, 48, 54, 60, *range(37, 42), *range(43, 47), *range(62, 65)}
CATALOGUE |= {*range(66, 73), *range(74, 81), *range(82, 87), 88, 89, *range(92, 108), 109, 110}
CATALOGUE |= {*range(119, 122), *range(126, 138), *range(139, 173)}


def codes(daemon):
    return [event["code"] for event in daemon.said("xid")]


def test_the_whole_catalogue_is_known():
    assert XIDS.keys() - {0} == CATALOGUE


@pytest.mark.parametrize(
    ("numbers", "health", "hardware"),
    [
        ((48, 62, 64, 74, 79, 95, 110, 120, 136, 140, 143, 156, 158), 2, 1),
        ((46, 155), 2, None),
        ((63, 92, 94), 1, 1),
        ((109, 4321), 1, None),
        ((13, 31, 43), 0, 0),
        ((45, 154, 68), 0, None),
        ((145, 121), 0, 1),
    ],
)
def test_cause_and_severity_are_two_things(driver, daemon, numbers, health, hardware):
    driver.install(*["h100"] * len(numbers))
    daemon.sample()
    for gpu, code in zip(driver.gpus, numbers, strict=True):
        gpu.xid(code)
    assert daemon.sample() == [health] * len(numbers)
    said = [(each["code"], each.get("hardware"), each["health"]) for each in daemon.said("xid")]
    assert said == [(code, hardware, health) for code in numbers]


def test_an_unknown_xid_is_shown(driver, daemon):
    daemon.sample()
    driver.gpus[0].xid(4321)
    daemon.sample()
    assert daemon.reason.startswith("Xid 4321, not known to gpumon: look it up")


def test_a_contained_ecc_error_leaves_the_gpu_usable_though_it_is_counted(driver, daemon):
    daemon.sample()
    driver.gpus[0].xid(94)
    driver.gpus[0].xid(63)
    for field in (4, 144):
        driver.gpus[0].set_field(field, 1)
    assert daemon.sample() == [1, 0]


@pytest.mark.parametrize(("code", "channels"), [(119, 1), (79, 0)])
def test_a_fault_that_comes_without_its_number_is_seen(driver, daemon, code, channels):
    daemon.sample()
    driver.gpus[0].xid(code, channels=channels)
    assert daemon.sample() == [2, 0] and "as after Xid 79 or 119" in daemon.reason
    driver.gpus[1].log_xid(code)
    driver.gpus[1].xid(code, channels=channels)
    daemon.sample(0.01, Depth.EVENTS)
    assert codes(daemon) == [0, code]


def test_a_desktop_card_with_fewer_event_types_still_gives_its_xids(driver, daemon):
    driver.install("geforce")
    daemon.sample()
    driver.gpus[0].xid(120)
    assert daemon.sample() == [2]


def test_a_fault_that_arrives_many_times_and_ways_counts_once(driver, daemon):
    gpu = driver.gpus[0]
    for ago in (9, 8, 2):
        gpu.log_xid(79, seconds_ago=ago)
    daemon.sample()
    for _ in range(3):
        gpu.log_xid(79)
        gpu.log_xid(13)
        gpu.log_xid(13)
        gpu.xid(79, channels=40)
        gpu.xid(13)
        daemon.sample()
    assert (codes(daemon), daemon.gpus[0]["xid_errors"]) == ([79, 13], 2)
    assert len(daemon.said("health_changed")) == 1


def test_an_xid_names_its_mig_instance(driver, daemon):
    driver.install("h100_mig")
    daemon.sample()
    driver.gpus[0].xid(31, instance=2)
    driver.machine.log("NVRM: Xid (PCI:0000:18:00 GPU-I:08): 43, pid=7, Ch 08")
    daemon.sample()
    assert {e["code"]: e["mig_instance"] for e in daemon.said("xid")} == {31: 9, 43: 8}


@pytest.mark.parametrize(("detail", "health"), [(FATAL_LINK, 2), (MILD_LINK, 0)])
def test_the_kernels_line_says_whether_a_link_error_is_fatal(driver, daemon, detail, health):
    daemon.sample()
    driver.gpus[0].log_xid(149, detail)
    driver.gpus[0].xid(149)
    assert (daemon.sample(), codes(daemon)) == ([health, 0], [149])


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
    assert codes(daemon) == [119]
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
    assert (daemon.sample(), codes(daemon)) == ([health, 0], [120])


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
    assert (daemon.sample(), codes(daemon)) == ([2, 0], [119, 119])


def test_clearing_accepts_a_difference_but_not_a_failed_remap(driver, daemon):
    driver.gpus[0].power_limit_mw = 300_000
    driver.gpus[1].set_field(145, 1)
    assert daemon.sample() == [1, 2]
    ask_to_clear([gpu.uuid for gpu in driver.gpus])
    assert daemon.run(30) == [[0, 2]] * 6
    daemon.restart(driver.machine.reboot)
    assert daemon.sample() == [0, 2]
    assert len(daemon.said("health_changed")) == 3


def test_xids_from_before_the_start_keep_their_times_and_are_stored_once(driver, daemon):
    driver.gpus[1].log_xid(48, seconds_ago=3)
    driver.gpus[1].log_xid(63, seconds_ago=3)
    assert daemon.sample() == [0, 2]
    daemon.restart(lambda: driver.gpus[0].log_xid(92))
    assert (daemon.sample(), codes(daemon)) == ([1, 2], [48, 63, 92])
    assert 2.5 < time.time() - daemon.events[0]["time_ns"] / 1e9 < 60
    assert len({event["time_ns"] // 10**6 for event in daemon.said("xid")}) == 3


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_gpu_that_fell_off_the_bus_keeps_its_name_after_a_restart(driver, daemon, is_listed):
    daemon.sample()
    gpu = driver.gpus[1]
    uuid = gpu.uuid
    gpu.xid(79)
    gpu.fail(15)
    assert daemon.sample() == [0, 2]
    daemon.restart(lambda: is_listed or driver.install("h100"))
    assert daemon.sample() == [0, 2]
    assert (daemon.gpus[1]["uuid"], daemon.gpus[1]["gpu_state"]) == (uuid, 6)
    assert "Xid 79" in daemon.gpus[1]["health_reason"]
    ask_to_clear([uuid])
    assert daemon.sample() == ([0, 2] if is_listed else [0])


def test_a_short_stall_is_unknown_and_a_long_one_a_fault(driver, daemon):
    daemon.sample()
    driver.gpus[0].hang()
    assert daemon.sample() == [None, 0] and not daemon.said("health_changed")
    assert daemon.sample() == [2, 0] and "does not answer" in daemon.reason
    driver.heal()
    wait_for(lambda: daemon.sample() == [0, 0])


@pytest.mark.parametrize(("word", "health"), [("Fatal", 2), ("Non-fatal", 0)])
def test_an_nvswitch_error_is_the_machines(driver, daemon, word, health):
    for detail in (f"{word}, Link 48", "Severity 1 Engine instance 60", f"{word}, Link 49"):
        driver.machine.log(f"nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, {detail}")
    assert daemon.sample() == [0, 0]
    daemon.restart()
    daemon.sample()
    assert (daemon.host[0], codes(daemon)) == (health, [20034])


@pytest.mark.parametrize(
    ("card", "is_missing"),
    [
        ({}, True),
        ({"driver": None}, True),
        ({"driver": None, "kind": 0x0300}, True),
        ({"driver": "vfio-pci"}, False),
        ({"is_ours": False}, False),
        ({"driver": None, "kind": 0x0300, "chip": 0x128B}, False),
        ({"driver": None, "kind": 0x0680}, False),
    ],
    ids=["not started", "unbound", "a desktop's", "a VM's", "a container's", "old", "an NVSwitch"],
)
def test_a_gpu_on_the_bus_that_the_driver_lacks(driver, daemon, card, is_missing):
    for gpu in driver.gpus:
        driver.machine.add_card(gpu.pci_bus)
    driver.machine.add_card(0x9B, **card)
    daemon.sample()
    health, reason = daemon.host
    assert (health, "0000:9b:00" in reason) == ((2, True) if is_missing else (0, False))


def test_a_lost_gpu_is_not_also_missing(driver, daemon):
    for gpu in driver.gpus:
        driver.machine.add_card(gpu.pci_bus)
    driver.gpus[1].fail(999)
    assert (daemon.sample(), daemon.host) == ([0, 2], (0, "ok"))


@pytest.mark.parametrize(("is_on_the_bus", "health"), [(False, 2), (True, 0)])
def test_the_xid_of_an_unlisted_gpu_counts_unless_it_is_anothers(
    driver, daemon, is_on_the_bus, health
):
    if is_on_the_bus:
        driver.machine.add_card(0x9B, is_ours=False)
    driver.machine.log("NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.")
    daemon.sample()
    assert daemon.host[0] == health


def test_an_xid_from_before_the_driver_answered_finds_its_gpu(driver, daemon):
    driver.gpus[0].log_xid(119)
    driver.fail(18, "nvmlInit")
    assert daemon.sample() == [] and "different versions" in daemon.host[1]
    driver.heal()
    assert (daemon.sample(), daemon.host) == ([2, 0], (0, "ok"))
    assert daemon.reason.startswith("Xid 119")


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
