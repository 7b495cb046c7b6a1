"""The library does not mislead, and does not grow."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpumon
from gpumon.accounting.energy import EnergyMeters
from gpumon.file import log_context, open_log
from gpumon.library.snapshots import FRESH_SECONDS
from gpumon.library.window import MAX_ENDED_SERIES, Sample, Window
from gpumon.logs.summary import summarise_log
from tests.standin import Process
from tests.stores import gpu
from tests.support import wait_for


def test_ranks_that_open_one_log_keep_each_others_rows(driver):
    script = (
        "from gpumon.file import log_context\n"
        "with log_context('log.csv', 0.05) as log:\n    print(flush=True); input()\n"
        "raise SystemExit(log.partial)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as rank:
        rank.stdout.readline()
        before = wait_for(lambda: (text := Path("log.csv").read_text()).count("\n") > 4 and text)
        with log_context("log.csv") as log:
            pass
        rank.communicate(b"\n")
    text = Path("log.csv").read_text()
    assert text.startswith(before) and text.count("format_version") == 1
    assert not log.partial and rank.returncode == 0
    with log_context("log.csv"):
        pass
    assert len(open_log("log.csv")()) <= 6


def test_the_ticks_that_several_ranks_write_count_once(driver):
    def keys():
        return [
            (row["time"], row["uuid"])
            for row in csv.DictReader(Path("log.csv").read_text().splitlines())
        ]

    script = "import gpumon.file\nwith gpumon.file.log_context('log.csv', 0.05): input()"
    with (
        log_context("log.csv", 0.05) as log,
        subprocess.Popen([sys.executable, "-c", script], stdin=-1) as rank,
    ):
        wait_for(lambda: len(found := keys()) > len(set(found)) + 4)
        rank.communicate(b"\n")
    assert len(log()) == len(set(keys()))
    assert sum(gpu.samples for gpu in summarise_log("log.csv").gpus) == len(set(keys()))


def test_a_log_that_another_program_empties_is_partial(driver):
    with log_context("log.csv") as log:
        assert len(log())
        Path("log.csv").unlink()
    assert log.partial


@pytest.mark.parametrize(("later", "joules"), [(7366, 7366), (None, None)])
def test_the_counter_covers_a_pause_in_sampling(later, joules):
    meters = EnergyMeters(max_gap=5)
    meters.add(0, [gpu(0, energy_joules=0, power_watts=100)])
    meters.add(9, [gpu(9, energy_joules=later, power_watts=100)])
    assert [meter.span().joules for meter in meters.values()] == [joules]


def test_only_the_last_processes_that_ended_stay_in_a_scope():
    window = Window(0, 5)
    for pid in range(1000):
        window.add(sample := Sample(pid, pid, (), {"host": 1, **{(pid, n): 2 for n in range(8)}}))
    stats = window.summary(1000, sample).stats
    assert len(stats) == 9 + MAX_ENDED_SERIES and stats[990, 0][0] == 2


def test_a_short_scope_has_a_flag_and_no_warning(driver, caplog):
    collector = gpumon.ResourceMetricCollector(interval=0.1)
    with collector("epoch"):
        wait_for(lambda: collector.collect()["epoch/too_short"] == 0)
        with collector("batch"):
            assert collector.collect()["epoch/batch/too_short"] == 1
    assert not [record for record in caplog.records if "namespace" not in record.message]


def test_nvitops_common_readings_are_of_this_moment(driver):
    script = """
import gpumon, json
device = gpumon.Device(1)
print(device.gpu_utilization(), flush=True); input()
devices, (process,) = gpumon.ResourceMetricCollector().take_snapshots()
print(json.dumps([device.gpu_utilization(), device.power_usage(), device.memory_used_human(),
    str(device.fan_speed()), devices[1].memory_used, process.gpu_memory, process.device == device]))
"""
    driver.gpus[1].set(utilization=5, power_mw=250_500, memory_used=2**30)
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True) as job:
        assert job.stdout.readline() == "5\n"
        driver.gpus[1].utilization = 95
        driver.gpus[1].set_processes([Process(job.pid, 2**29), Process(os.getpid())])
        time.sleep(2 * FRESH_SECONDS)  # the one thing that it promises is a time
        answer = json.loads(job.communicate("\n")[0])
    assert answer == [95, 250_500, "1024MiB", "nan", 2**30, 2**29, True]


def test_nvitops_other_names_point_to_the_docs(driver):
    for owner in (gpumon.Device, gpumon.Device(0), gpumon.ResourceMetricCollector()):
        with pytest.raises(AttributeError, match=r"'processes'.*docs/library\.md"):
            owner.processes()
    with pytest.raises(ImportError, match=r"docs/library\.md"):
        from gpumon import GpuProcess  # noqa: F401
