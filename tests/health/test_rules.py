"""What a GPU's readings say about it, and what they do not."""

import itertools

import pytest

from gpumon.health.rules import RULES
from gpumon.model.xids import XIDS
from tests.standin import PROFILES, Process
from tests.support import ROOT

HEALTHY = [0, 0]


def change(gpu, fields=(), **attributes):
    gpu.set(**attributes)
    for field, value in dict(fields).items():
        gpu.set_field(field, value)


def set_links(gpu, up, state=0):
    for link in range(18):
        gpu.set_field(165, 1 if link < up else state, scope=link)


def counting(gpu, field, step, scope=0):
    values = itertools.count(step, step)
    return lambda: gpu.set_field(field, next(values), scope)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("profile", PROFILES)
def test_a_healthy_machine_raises_nothing_at_rest_or_under_load(driver, daemon, profile, count):
    driver.install(*[profile] * count)
    for gpu in driver.gpus:
        driver.machine.add_card(gpu.pci_bus)
    driver.machine.log("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.178.04")
    fast = driver.gpus[0].pcie_generation
    rest = {"utilization": 0, "throttle_reasons": 1, "pstate": 8, "pcie_generation": 1}
    load = {"utilization": 100, "throttle_reasons": 4, "pstate": 0, "pcie_generation": fast}
    capped = counting(driver.gpus[0], 74, 5 * 10**9)
    for state, processes in ((rest, []), (load, [Process(1, utilization=99)]), (rest, [])):
        driver.gpus[0].set(**state)
        driver.gpus[0].set_processes(processes)
        assert daemon.run(200, capped) == [[0] * count] * 40
    assert (daemon.host, daemon.events) == ((0, "ok"), [])


@pytest.mark.parametrize(
    ("fields", "attributes", "health", "reason"),
    [
        ({3: 12, 29: 40, 30: 22, 143: 511, 6: 9}, {}, 0, "ok"),
        ({145: 1}, {}, 2, "row remapping failed: replace"),
        ({29: 41, 30: 22}, {}, 2, "too many retired pages: replace"),
        ({143: 512}, {}, 2, "too many remapped rows: replace"),
        ({}, {"unrepairable": 1}, 2, "cannot be repaired: replace"),
        ({}, {"sram_threshold_exceeded": 1}, 2, "SRAM errors: replace"),
        ({4: 1}, {}, 2, "uncorrected ECC errors: reset"),
        ({230: 1}, {}, 2, "reset the GPU"),
        ({230: 2}, {}, 2, "reboot"),
        ({230: 99}, {}, 2, "reset the GPU"),
        ({230: 3}, {}, 1, "peer to peer"),
        ({230: 5}, {}, 1, "IMEX"),
        ({144: 1}, {}, 1, "repair is pending"),
        ({}, {"channel_repair": 1}, 1, "repair is pending"),
        ({180: 1}, {}, 1, "fatal PCIe"),
        ({}, {"fabric_state": 2}, None, "still starting"),
        ({}, {"fabric_state": 1, "fabric_health": None}, 2, "nvidia-fabricmanager"),
        ({}, {"fabric_status": 10}, 2, "fabric has failed"),
        ({}, {"fabric_health": 2}, 2, "fabric has failed"),
        ({}, {"fabric_health": 3}, 1, "fabric is limited"),
        ({}, {"fabric_status": 3}, 0, "ok"),
        ({}, {"pcie_generation": 1}, 1, "generation 1 under load"),
        ({}, {"pcie_width": 8}, 1, "8 lanes, and its siblings' 16"),
        ({}, {"pcie_width": 8, "max_pcie_width": 8}, 0, "ok"),
        ({}, {"pcie_width": 8, "pstate": 8}, 0, "ok"),
        ({}, {"power_limit_mw": 400_000}, 1, "400 W, and its siblings' 700 W"),
        ({}, {"power_limit_mw": 600_000}, 0, "ok"),
    ],
)
def test_what_one_sample_shows(driver, daemon, fields, attributes, health, reason):
    change(driver.gpus[0], fields, **attributes)
    assert daemon.sample() == [health, 0]
    assert reason in daemon.reason


def test_desktop_cards_may_differ_in_slot_and_power_limit(driver, daemon):
    driver.install("geforce", "geforce", "h100")
    driver.gpus[0].set(pcie_width=4, power_limit_mw=250_000)
    assert daemon.run(30)[-1] == [0, 0, 0]


def test_a_reset_demanded_by_one_call_is_a_fault_that_clears(driver, daemon):
    driver.gpus[0].fail(16, "nvmlDeviceGetPowerUsage")
    driver.gpus[0].fail(3, "nvmlDeviceGetClockInfo")
    assert daemon.sample() == [2, 0]
    driver.heal()
    assert daemon.sample() == HEALTHY and "sm_clock_mhz" in daemon.gpus[0]


def test_a_problem_stays_while_its_reading_is_missing(driver, daemon):
    driver.gpus[0].set_field(145, 1)
    daemon.sample()
    driver.gpus[0].set_mig([{}])  # which hides the remapping
    assert daemon.sample() == [2, 0] and "remap_failed" not in daemon.gpus[0]


@pytest.mark.parametrize("reasons", [0x20, 0x8])
def test_one_sample_neither_begins_nor_ends_a_slowdown(driver, daemon, reasons):
    def samples(mask, seconds):
        driver.gpus[0].throttle_reasons = mask
        return [first for first, _ in daemon.run(seconds)]

    assert samples(reasons, 5) + samples(0, 130) + samples(reasons, 5) == [0] * 28
    assert samples(reasons, 15) == [0, 1, 1]
    assert samples(0, 60) + samples(reasons, 5) + samples(0, 115) == [1] * 36
    assert samples(0, 5) == [0]
    assert [event["code"] for event in daemon.said("health_changed")] == [1, 0]


def test_heat_is_seen_in_its_counter_when_the_flag_misses_it(driver, daemon):
    assert daemon.run(30, counting(driver.gpus[0], 75, 10**8))[-1] == [1, 0]  # 2 % of the time
    assert daemon.reason == "thermal throttling: check the cooling"


def test_a_cool_card_at_rest_is_not_hot_whatever_its_flag(driver, daemon):
    driver.gpus[0].set(throttle_reasons=0x21, utilization=0, temperature=35)
    assert daemon.run(60)[-1] == HEALTHY


@pytest.mark.parametrize(
    ("profile", "field", "harmless", "harmful", "reason"),
    [
        ("h100", 94, 0, 1, "PCIe errors"),
        ("h100", 163, 100, 1000, "NVLink errors"),
        ("h100", 162, 0, 1, "NVLink recovery"),
        ("h100", 3, 5, 50, "corrected ECC"),
        ("b200", 221, 100, 1000, "NVLink errors"),
        ("b200", 215, 0, 1, "NVLink recovery"),
    ],
)
def test_errors_count_by_their_rate(driver, daemon, profile, field, harmless, harmful, reason):
    driver.install(profile, profile)
    gpu = driver.gpus[0]

    def rise(step):
        return lambda: gpu.set_field(field, gpu.get_field(field) + step)

    gpu.set_field(field, 10**6)  # a large total, and one burst
    daemon.sample()
    rise(10**5)()
    assert daemon.run(200) + daemon.run(200, rise(harmless)) == [HEALTHY] * 80
    assert daemon.run(90, rise(harmful))[-1] == [1, 0] and reason in daemon.reason
    assert daemon.run(130)[-1] == HEALTHY


def test_links_that_go_down_stay_down_after_a_restart_and_a_reboot(driver, daemon):
    driver.install("h100")
    daemon.sample()
    set_links(driver.gpus[0], 12)
    assert daemon.run(15) == [[0], [0], [1]]
    for meanwhile in (lambda: None, driver.machine.reboot):
        daemon.restart(meanwhile)
        assert daemon.sample() == [1] and daemon.reason.startswith("6 of 18 NVLinks are down")
    set_links(driver.gpus[0], 18)
    assert daemon.run(15)[-1] == [0]
    assert [event["code"] for event in daemon.said("health_changed")] == [1, 0]


def test_sleeping_links_are_not_down(driver, daemon):
    daemon.sample()
    set_links(driver.gpus[0], 0, state=2)
    assert daemon.run(30)[-1] == HEALTHY


@pytest.mark.parametrize(
    ("is_pcie", "links", "health"),
    [
        (False, [18, 12, 18], [0, 1, 0]),
        (False, [0, 18, 18], [1, 0, 0]),
        (False, [0, 0], [0, 0]),
        (True, [12, 12, 0], [0, 0, 0]),
        (True, [12, 12, 4, 4], [0, 0, 0, 0]),
        (True, [12, 12, 12, 11], [0, 0, 0, 1]),
    ],
)
def test_links_dead_from_boot_show_against_siblings(driver, daemon, is_pcie, links, health):
    driver.install(*["h100"] * len(links))
    for gpu, count in zip(driver.gpus, links, strict=True):
        set_links(gpu, count)
        if is_pcie:
            gpu.set(name="NVIDIA H100 PCIe", fabric_state=0)
    assert daemon.sample() == health


def test_mig_turns_links_off_without_harm(driver, daemon):
    daemon.sample()
    driver.gpus[0].set_mig([{}])
    set_links(driver.gpus[0], 0)
    assert daemon.run(30)[-1] == HEALTHY


def test_the_manual_has_every_rule_and_every_xid_that_harms():
    manual = (ROOT / "docs/health.md").read_text()
    assert [key for key in RULES if f"`{key}`" not in manual] == []
    for title, health in (("Faulty", 2), ("Degraded", 1)):
        row = next(line for line in manual.splitlines() if line.startswith(f"| {title} | Xid "))
        listed = row.split("| Xid ")[1].removesuffix(" |").split(", ")
        assert list(map(int, listed)) == sorted(c for c in XIDS if c and XIDS[c].health == health)
