import io
import json
import multiprocessing
import os
import threading

import pynvml
import pytest
from rich.console import Console
from rich.live import Live

from gpumon import GPUStatMonitor, ResourceMetricCollector
from tests.library.watching import FAST, example, fresh, our_threads, python, warnings_in
from tests.standin import Process
from tests.support import TIMEOUT, wait_for


def more_samples(monitor):
    wanted = monitor.total_number_of_entries + 2
    wait_for(lambda: monitor.total_number_of_entries >= wanted)


def test_averages_of_every_gpu(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    driver.gpus[0].fail(999, "nvmlDeviceGetTemperature")
    monitor = GPUStatMonitor(FAST)
    more_samples(monitor)
    assert monitor.average_stats[0].temperature is None
    driver.heal()
    driver.gpus[0].set(utilization=0)
    driver.gpus[0].set_processes([Process(os.getpid(), 900 * 2**20), Process(4_000_000, None)])
    more_samples(monitor)
    wait_for(lambda: monitor.average_stats[0].utilization < 87)
    assert not monitor.stopped
    busy, steady = averages = monitor.stop()
    assert monitor.stopped
    assert 0 < busy.utilization < 87
    assert busy.temperature == 61, "a reading that was missing at first spoils nothing"
    assert [process["gpu_memory_usage"] for process in busy.processes] == [900, None]
    assert (steady.index, steady.uuid, steady.utilization) == (1, driver.gpus[1].uuid, 80)
    assert (steady.memory_used, steady.memory_available) == (21248, 81559 - 21248)
    assert (steady.fan_speed, steady.power_draw, steady.power_limit) == (None, 417, 700)
    assert averages.energy.joules == busy.energy.joules + steady.energy.joules > 0
    assert json.loads(json.dumps(averages.jsonify(), default=str))["gpus"][1]["power.draw"] == 417
    monitor.join(TIMEOUT)
    wait_for(lambda: not our_threads())
    assert monitor.stop() == monitor.average_stats == averages
    assert (driver.inits, driver.shutdowns) == (1, 1)


def test_reset_forgets_and_can_be_displayed_at_once(driver, capsys):
    monitor = GPUStatMonitor(FAST)
    more_samples(monitor)
    driver.gpus[0].set(utilization=3)
    more_samples(monitor)
    monitor.reset()
    monitor.display_average_stats_per_gpu()
    monitor.stop()
    assert capsys.readouterr().out.splitlines() == [
        "[0] NVIDIA H100 80GB HBM3 | 61°C,   3 % | 20480 / 81559 MB |",
        "[1] NVIDIA H100 80GB HBM3 | 62°C,  80 % | 21248 / 81559 MB |",
    ]


def test_lines_go_through_a_progress_bars_redirection(driver):
    monitor = GPUStatMonitor()
    monitor.stop()
    console = Console(file=io.StringIO(), force_terminal=True)
    with Live(console=console):
        monitor.display_average_stats_per_gpu()
    assert console.file.getvalue().count("H100") == 2


def test_display_options(driver, capsys):
    driver.install("h100")
    driver.gpus[0].set_processes([Process(4_000_000, 900 * 2**20)])
    flags = ["show_full_cmd", "show_cmd", "show_user", "show_pid", "show_power", "show_fan_speed"]
    monitor = GPUStatMonitor(1, dict.fromkeys(flags, True) | {"gpuname_width": 16})
    monitor.stop()
    monitor.display_average_stats_per_gpu()
    assert capsys.readouterr().out.splitlines() == [
        "[0] … H100 80GB HBM3 | 61°C,  ?? %,  87 %,  412 / 700 W | 20480 / 81559 MB"
        " | unknown:unknown/4000000(900M)",
        " └─ 4000000 (  ??%,   ??MB): unknown",
    ]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((1, {"show_header": True}), TypeError),
        ((1, ["show_cmd"]), TypeError),
        ((1, {"gpuname_width": -1}), ValueError),
        ((1, {"show_codec": True}), ValueError),
        ((-1,), ValueError),
    ],
)
def test_wrong_arguments_raise_before_anything_starts(driver, arguments, error):
    with pytest.raises(error):
        GPUStatMonitor(*arguments)
    assert driver.inits == 0


def test_a_lost_gpu_is_marked_and_stop_returns_though_the_driver_hangs(driver, caplog, capsys):
    monitor = GPUStatMonitor(FAST)
    more_samples(monitor)
    driver.gpus[0].fail(15)
    more_samples(monitor)
    assert len(warnings_in(caplog)) == 1
    driver.hang("nvmlShutdown")
    lost, well = averages = monitor.stop()
    assert (lost.available, lost.utilization, well.available) == (False, 87, True)
    assert (averages.energy.partial, well.energy.partial) == (True, False)
    monitor.join(TIMEOUT)
    assert not monitor.is_alive()
    monitor.display_average_stats_per_gpu()
    assert capsys.readouterr().out.count("(lost;") == 1


def test_a_missing_driver_gives_one_warning_and_no_gpus(driver, caplog):
    driver.fail(18, "nvmlInit")
    assert GPUStatMonitor().stop() == []
    assert len(warnings_in(caplog)) == 1


def test_monitors_share_one_sampler_and_leave_anothers_nvml_session_open(driver):
    pynvml.nvmlInit()
    monitors = [GPUStatMonitor(FAST), GPUStatMonitor(1)]
    with ResourceMetricCollector(interval=FAST)("a") as collector:
        fresh(collector, "a")
    assert (our_threads().count("gpumon-sampler"), driver.open_sessions) == (1, 2)
    del collector
    assert [len(monitor.stop()) for monitor in monitors] == [2, 2]
    wait_for(lambda: not our_threads())
    assert (driver.open_sessions, pynvml.nvmlDeviceGetCount()) == (1, 2)
    pynvml.nvmlShutdown()


def test_a_forgotten_stop_blocks_no_exit_and_nothing_global_is_configured(driver):
    python(
        "-c",
        "import gpumon, logging, signal\n"
        "handlers = lambda: [signal.getsignal(number) for number in signal.valid_signals()]\n"
        "before = handlers()\n"
        "assert gpumon.GPUStatMonitor().average_stats\n"
        "assert gpumon.ResourceMetricCollector().start('a').collect()\n"
        "assert handlers() == before\n"
        "assert not logging.root.handlers and not logging.getLogger('gpumon').handlers",
    )


def test_a_forked_child_starts_nothing_until_it_collects(driver):
    def child():
        assert not our_threads()
        assert fresh(collector, "a")["a/gpu:0/gpu_utilization (%)/last"] == 87

    def hold_lock():
        with collector._feed.lock:
            held.set()
            forked.wait(TIMEOUT)

    held, forked = threading.Event(), threading.Event()
    with ResourceMetricCollector(interval=FAST)("a") as collector:
        collector.collect()
        threading.Thread(target=hold_lock).start()
        held.wait(TIMEOUT)
        worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        worker.start()
        forked.set()
        worker.join(TIMEOUT)
        assert worker.exitcode == 0
        assert fresh(collector, "a")["a/gpu:1/gpu_utilization (%)/last"] == 80


def test_a_spawned_child_gets_a_collector_of_its_own(driver, tmp_path):
    (tmp_path / "spawn.py").write_text(
        "import gpumon, multiprocessing\n"
        "def work(collector):\n"
        "    with collector('b'):\n"
        "        return collector.collect()['b/gpu:1/temperature (C)/last']\n"
        "if __name__ == '__main__':\n"
        "    with gpumon.ResourceMetricCollector([gpumon.Device(1)])('a') as collector:\n"
        "        with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "            print(pool.apply(work, [collector]))\n"
    )
    assert python("spawn.py").stdout == "62.0\n"


def test_the_example(driver):
    assert "87 %,  412 / 700 W" in example("average_stats.py").stdout
