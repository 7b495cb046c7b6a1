import math
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpumon import CudaDevice, ResourceMetricCollector, collect_in_background
from gpumon.library import feed
from tests.library.watching import FAST, example, fresh, our_threads, warnings_in
from tests.standin import Process
from tests.support import TIMEOUT, wait_for

HOUR = 3600
USE = "gpu:0/gpu_utilization (%)"


@pytest.fixture
def collector(driver):
    return ResourceMetricCollector(interval=FAST)


def scope_of(collector):
    return next(key for key in collector.collect() if "duration" in key).rpartition("/")[0]


def test_values_are_in_the_units_of_their_keys(driver, collector):
    driver.gpus[0].set(management_limit_mw=650_000)
    with collector("a") as same:
        metrics = same.collect()
    expected = {
        "memory_used (MiB)": 20480,
        "memory_free (MiB)": 81559 - 20480 - 480,
        "memory_total (MiB)": 81559,
        "memory_percent (%)": 25.1,
        "gpu_utilization (%)": 87,
        "memory_utilization (%)": 41,
        "fan_speed (%)": math.nan,
        "temperature (C)": 61,
        "power_usage (W)": 412.5,
        "power_limit (W)": 650,
    }
    for stat in ("mean", "min", "max", "last"):
        found = {name: metrics[f"a/gpu:0/{name}/{stat}"] for name in expected}
        assert found == pytest.approx(expected, nan_ok=True)
    assert {type(value) for value in metrics.values()} == {float}
    assert metrics["a/energy (J)"] / metrics["a/duration (s)"] == pytest.approx(829.25, rel=0.5)


def test_a_sample_feeds_every_open_scope_and_clear_spares_the_outer(driver, collector):
    with collector("epoch"):
        collector.collect()
        with collector("batch"):
            driver.gpus[0].set(utilization=10)
            assert fresh(collector, "epoch/batch")[f"epoch/batch/{USE}/last"] == 10
            collector.clear()
            assert collector.collect()[f"epoch/batch/{USE}/max"] == 10
        metrics = collector.collect()
        assert (metrics[f"epoch/{USE}/min"], metrics[f"epoch/{USE}/max"]) == (10, 87)
        assert 10 < metrics[f"epoch/{USE}/mean"] < 87
        collector.start("inner").reset("epoch")
        assert collector.stop().collect()[f"epoch/{USE}/max"] == 10


def test_sampling_goes_on_in_later_scopes(driver, collector):
    for percent in (10, 20):
        with collector("a"):
            driver.gpus[0].set(utilization=percent)
            assert fresh(collector, "a")[f"a/{USE}/last"] == percent


def test_misuse_raises_and_closes_nothing(collector):
    assert collector.deactivate() is collector
    collector.clear()
    with pytest.raises(RuntimeError, match="No scope is open"):
        collector.collect()
    collector.start("a").start("b").start("c")
    with pytest.raises(RuntimeError, match="already open"), collector("a"):
        pass
    for method in (collector.stop, collector.clear):
        with pytest.raises(RuntimeError, match="Open are: 'a', 'b', 'c'"):
            method("z")
    assert scope_of(collector) == "a/b/c"
    assert scope_of(collector.stop("b")) == "a"


@pytest.mark.parametrize(
    "arguments",
    [
        *({"interval": bad} for bad in (0, -1, "1", None, math.nan, math.inf)),
        {"devices": [0]},
        {"devices": 0},
        {"root_pids": 1},
        {"root_pids": ["1"]},
    ],
)
def test_wrong_arguments_raise_at_once(driver, arguments):
    with pytest.raises(ValueError, match="try"):
        ResourceMetricCollector(**arguments)


def test_the_blocks_exception_passes_even_if_its_scope_is_closed(collector):
    with pytest.raises(KeyError), collector("a"):
        collector.stop("a")
        raise KeyError


def test_threads_nest_their_own_scopes(collector):
    def work():
        seen = scope_of(collector)
        collector.stop()
        with collector("train"), collector("load"):
            return seen, scope_of(collector)

    with collector("train"), collector("batch"), ThreadPoolExecutor() as pool:
        assert pool.submit(work).result() == ("train/batch", "train/load")
        assert scope_of(collector) == "train/batch"


def test_a_step_calls_no_driver_and_starts_no_thread(driver, monkeypatch):
    collector = ResourceMetricCollector(interval=HOUR)
    with collector("first"):
        collector.collect()
    driver.hang()
    monkeypatch.setattr(feed.shared_sampler, "subscribe", None)
    for _ in range(100):
        with collector("step"):
            metrics = collector.collect()
        assert metrics[f"step/{USE}/mean"] == 87
        assert metrics["step/gpu:0/energy (J)"] == 412.5 * metrics["step/duration (s)"]
        assert metrics["step/energy_estimated"] == 1


@pytest.mark.parametrize(
    ("roots", "expected"),
    [
        (None, {os.getpid()}),
        ({os.getppid()}, {os.getpid(), os.getppid()}),
        ({1}, {os.getpid(), os.getppid(), 4_000_000}),
        (set(), set()),
    ],
    ids=["self", "descendants", "all", "none"],
)
def test_root_pids_choose_the_processes(driver, roots, expected):
    driver.gpus[1].set_processes([Process(pid) for pid in (os.getpid(), os.getppid(), 4_000_000)])
    with ResourceMetricCollector(root_pids=roots)("a") as collector:
        metrics = collector.collect()
    assert {key.split("/")[1] for key in metrics if "pid:" in key} == {f"pid:{p}" for p in expected}
    assert all(metrics[f"a/pid:{pid}/gpu:1/gpu_memory (MiB)/max"] == 1024 for pid in expected)


def test_a_process_that_has_gone_keeps_its_keys_until_clear(driver, collector):
    driver.gpus[0].set_processes([Process(os.getpid())])
    time_key = f"a/pid:{os.getpid()}/host/running_time (min)"
    with collector("a"):
        assert collector.collect()[time_key] > 0
        driver.gpus[0].set_processes([])
        assert {k for k in fresh(collector, "a") if "running" in k} == {
            time_key,
            f"{time_key}/last",
        }
        collector.clear()
        assert time_key not in collector.collect()


def test_mig_energy_is_labelled_as_the_boards_and_counted_once(driver, monkeypatch):
    driver.install("h100_mig")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", driver.gpus[0].mig[1].uuid)
    with ResourceMetricCollector(CudaDevice.all())("a") as collector:
        metrics = collector.collect()
    assert metrics["a/cuda:0 (gpu:(0, 1))/memory_used (MiB)/last"] == 1536
    assert math.isnan(metrics["a/cuda:0 (gpu:(0, 1))/gpu_utilization (%)/mean"])
    assert metrics["a/cuda:0 (gpu:(0, 1))/board_energy (J)"] == metrics["a/energy (J)"] > 0
    with ResourceMetricCollector()("a") as collector:
        metrics = collector.collect()
    assert metrics["a/gpu:(0, 1)/memory_used (MiB)/last"] == 1536
    assert metrics["a/gpu:0/energy (J)"] == metrics["a/energy (J)"]


def test_without_power_or_counter_energy_is_unknown(driver, collector):
    for gpu in driver.gpus:
        gpu.set(power_mw=None, energy_mj=None)
    with collector("a"):
        assert math.isnan(fresh(collector, "a")["a/energy (J)"])


@pytest.mark.parametrize("fault", [lambda gpu: gpu.fail(15), lambda gpu: gpu.hang()])
def test_a_lost_gpu_gives_one_warning_and_partial_results(driver, collector, caplog, fault):
    with collector("a"):
        assert fresh(collector, "a")["a/energy_partial"] == 0
        fault(driver.gpus[0])
        metrics = fresh(collector, "a")
        assert (metrics[f"a/{USE}/mean"], metrics["a/energy_partial"]) == (87, 1)
    with collector("b"):
        metrics = collector.collect()
    assert math.isnan(metrics[f"b/{USE}/last"])
    assert metrics["b/gpu:1/gpu_utilization (%)/last"] == 80
    assert len(warnings_in(caplog)) == 1


def test_a_missing_driver_gives_one_warning_and_the_hosts_31_keys(driver, caplog):
    driver.fail(9, "nvmlInit")
    with ResourceMetricCollector(CudaDevice.all(), interval=FAST)("a") as collector:
        metrics = fresh(collector, "a")
    assert len(metrics) == 31
    assert metrics["a/host/memory_used (GiB)/mean"] > 0
    assert len(warnings_in(caplog)) == 1


def test_a_driver_that_hangs_at_the_start_leaves_unknown_values(driver, collector, monkeypatch):
    monkeypatch.setattr(feed, "FIRST_SAMPLE_SECONDS", 0.1)
    driver.hang("nvmlInit")
    with collector("a"):
        assert math.isnan(collector.collect()[f"a/{USE}/mean"])
        driver.heal()
        assert fresh(collector, "a")[f"a/{USE}/mean"] == 87


def test_a_dropped_collector_lets_go_of_the_driver(driver):
    collector = ResourceMetricCollector(interval=HOUR).start("forgotten")
    collector.collect()
    del collector
    wait_for(lambda: not our_threads())
    assert driver.open_sessions == 0


def test_after_a_long_time_with_no_scope_a_step_still_does_not_wait(driver, collector, monkeypatch):
    with collector("a"):
        collector.collect()
    monotonic = time.monotonic
    monkeypatch.setattr(feed, "time", SimpleNamespace(monotonic=lambda: monotonic() + HOUR))
    driver.gpus[0].set(utilization=5)
    calls = driver.calls("nvmlDeviceGetUtilizationRates")
    wait_for(lambda: driver.calls("nvmlDeviceGetUtilizationRates") > calls + 8)
    driver.hang()
    with collector("a"):
        assert collector.collect()[f"a/{USE}/max"] == 5


@pytest.mark.parametrize(("cumulative", "peak"), [(True, 87), (False, 5)])
def test_the_background_thread_reports_until_told_to_stop(driver, collector, cumulative, peak):
    calls = queue.SimpleQueue()
    lasts = []

    def on_collect(metrics):
        driver.gpus[0].set(utilization=5)
        lasts.append(metrics[f"metrics-daemon/{USE}/last"])
        return lasts.count(5) < 2 or calls.put(metrics[f"metrics-daemon/{USE}/max"])

    thread = collector.daemonize(
        on_collect, on_start=calls.put, on_stop=calls.put, start=False, cumulative=cumulative
    )
    assert (thread.daemon, thread.collector, thread.is_alive()) == (True, collector, False)
    thread.start()
    assert [calls.get(timeout=TIMEOUT) for _ in range(3)] == [collector, peak, collector]


def test_on_stop_runs_after_an_error_in_on_collect(driver, monkeypatch):
    seen = []
    monkeypatch.setattr(threading, "excepthook", lambda failure: seen.append(failure.exc_type))
    thread = collect_in_background(lambda metrics: 1 / 0, on_stop=seen.append)
    thread.join(TIMEOUT)
    assert seen == [thread.collector, ZeroDivisionError]


@pytest.mark.parametrize("wrong", [{"interval": 0}, {"collector": 5.0}, {"on_stop": 3}])
def test_a_wrong_argument_raises_in_the_callers_thread(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        collect_in_background(print, **wrong)


def test_the_example(driver):
    assert example("collector.py").stdout.count("(gpu:1)/gpu_utilization (%)/mean: 80.0") == 2
