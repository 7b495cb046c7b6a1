import math
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from gpumon.file import log_context, open_log
from gpumon.model.errors import UsageError
from tests.support import Running, wait_for

COLUMNS = ["timestamp", "gpu", "pwr", "temp", "sm", "mem", "enc", "dec", "mclk", "pclk"]
OLD_LOG = """\
#Date       Time        gpu   pwr  temp    sm   mem   enc   dec  mclk  pclk
#YYYYMMDD   HH:MM:SS    Idx     W     C     %     %     %     %   MHz   MHz
 20180324   10:00:00      0   150    60    90    30     0     0  2505   875
 20180324   10:00:00      1    30    35     -     0     0     0   324   324
 20180324   10:00:01      0   151    61    91    31     0     0  2505   875
 20180324   10:00:02      0   152    61    92    31     0     0  2505   875
 20180324   11:00:00      0   153    61    93    31     0     0  2505   875
"""


def our_threads():
    return {thread.name for thread in threading.enumerate() if thread.name.startswith("gpumon")}


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )


def lines(plot):
    return {line.name: list(line.data_source.data["y"]) for line in plot.renderers}


def test_the_log_has_gpu_monitors_columns_inside_the_block_and_after_it(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    Path("gpu.log").write_text(OLD_LOG)
    driver.gpus[0].set(utilization=12, temperature=None)
    start = time.time()
    with log_context("gpu.log", interval_seconds=3600) as log:
        assert list(log().gpu[:2]) == [0, 1]
        driver.gpus[0].set(utilization=34)
        monkeypatch.chdir("/")
    frame = log()
    assert list(frame.columns) == COLUMNS
    own = frame[frame.gpu == 0]
    assert (own.sm.iloc[0], own.sm.iloc[-1], own.pwr.iloc[0]) == (12, 34, 412.5)
    assert own.temp.isna().all()
    assert start <= frame.timestamp[0].timestamp() <= time.time()
    assert log(all_columns=True).model[0] == "NVIDIA H100 80GB HBM3"
    assert (log.partial, frame.attrs["partial"], our_threads()) == (False, False, set())


def test_the_energy_is_the_rise_of_each_counter(driver):
    with log_context("gpu.log", 0.05) as log:
        wait_for(lambda: len(log()) > 8)
    counters = log(all_columns=True).groupby("gpu").energy_joules
    rises = (counters.last() - counters.first()).to_dict()
    assert log.gpu_energy_joules == pytest.approx(rises)
    assert log.energy_joules == pytest.approx(sum(rises.values()))
    assert log.energy_joules > 0


def test_the_blocks_exception_is_passed_on(driver):
    with pytest.raises(KeyError, match="loss"), log_context("gpu.log") as log:
        raise KeyError("loss")
    assert len(log()) >= 4
    assert not our_threads()


def test_a_lost_gpu_gives_one_warning_and_results_marked_as_partial(driver, caplog):
    with log_context("gpu.log", 0.05) as log:
        driver.gpus[1].fail(15)
        wait_for(lambda: log().sm.isna().sum() > 3)
    frame = log()
    assert frame[frame.gpu == 0].sm.notna().all()
    assert frame[frame.gpu == 1].sm.iloc[0] == 80
    assert "GPU 1 did not answer for some of the time." in log.problems
    assert (log.partial, open_log("gpu.log")().attrs["partial"]) == (True, True)
    assert "partial" in log.plot().title.text
    assert [message[:13] for message in caplog.messages] == ["GPU 1 is lost"]
    assert not our_threads()


def test_a_driver_that_hangs_holds_up_neither_the_block_nor_its_end(driver):
    with log_context("gpu.log", 0.05) as log:
        driver.gpus[0].hang()
        driver.gpus[1].hang()
    assert log.partial
    assert log().sm[0] == 87
    wait_for(lambda: our_threads() == {"gpumon-driver"})
    driver.heal()
    wait_for(lambda: not our_threads())


def test_with_no_driver_the_block_runs_and_the_log_is_empty(driver, caplog):
    driver.fail(9)
    with log_context("gpu.log") as log:
        pass
    assert (list(log().columns), len(log()), lines(log.plot())) == (COLUMNS, 0, {})
    assert (log.energy_joules, log.problems) == (None, ("No GPU could be read.",))
    assert len(caplog.messages) == 1


def test_a_file_that_can_no_longer_be_written_gives_one_warning(driver, caplog):
    Path("logs").mkdir()
    with log_context("logs/gpu.log", 0.05) as log:
        Path("logs").rename("moved")
        wait_for(lambda: caplog.messages)
    assert "did not reach" in log.problems[-1]
    assert len(caplog.messages) == 1


@pytest.mark.slow
def test_a_full_disk_raises_nothing(driver, caplog):
    with log_context("/dev/full") as log:
        assert len(log()) == 0
    assert log.partial
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("none/gpu.log",), "Cannot write"), (("gpu.log", 0), "interval_seconds: '0'")],
)
def test_wrong_arguments_raise_at_once(arguments, message):
    Path("gpu.log").write_text(OLD_LOG)
    with pytest.raises(UsageError, match=message), log_context(*arguments):
        pytest.fail("the block ran")
    assert (Path("gpu.log").read_text(), our_threads()) == (OLD_LOG, set())


@pytest.mark.parametrize(
    "content",
    [
        b"import torch\n",
        b"epoch,gpu,mem,loss\n1,0,40,0.3\n",
        b"\x80\0",
        b"Notes\n" + OLD_LOG.encode(),
    ],
)
def test_a_file_that_is_not_a_log_is_never_replaced(content):
    Path("precious").write_bytes(content)
    with pytest.raises(UsageError, match="so it is not replaced"), log_context("precious"):
        pytest.fail("the block ran")
    assert Path("precious").read_bytes() == content


def test_an_empty_file_and_then_its_own_log_are_replaced(driver):
    Path("gpu.log").touch()
    for utilization in (1, 2):
        driver.gpus[0].set(utilization=utilization)
        with log_context("gpu.log") as log:
            pass
        assert set(log().query("gpu == 0").sm) == {utilization}


def test_contexts_share_one_sampler_and_end_apart(driver):
    with log_context("outer.log", 0.05) as outer:
        with log_context("inner.log", 0.05) as inner:
            assert driver.open_sessions == 1
        wait_for(lambda: outer().timestamp.max() > inner().timestamp.max())


def test_a_forked_child_may_leave_the_block_and_open_its_own(driver):
    result = python("""
import os, sys
from gpumon.file import log_context
with log_context("parent.log", 3600) as log:
    if not os.fork():
        with log_context("child.log"):
            sys.exit(7)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
print(log.partial)
""")
    assert (result.stdout, result.stderr.count("Traceback")) == ("7\nFalse\n", 0)
    assert len(open_log("child.log")()) >= 4
    assert not open_log("parent.log")().duplicated(["timestamp", "gpu"]).any()


def test_a_context_that_is_never_left_does_not_block_the_exit(driver):
    result = python("import gpumon.file as f; context = f.log_context('a'); context.__enter__()")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_killed_process_leaves_every_sample_that_it_wrote(driver, caplog):
    script = "import time, gpumon.file as f\nwith f.log_context('gpu.log', 0.05): time.sleep(99)"
    job, path = Running([sys.executable, "-c", script], Path("output")), Path("gpu.log")
    try:
        job.wait_until(lambda: path.exists() and path.read_text().count("\n") > 6, "samples")
    finally:
        assert job.kill() == -signal.SIGKILL
    assert len(open_log(path)()) == path.read_text().count("\n") - 1 >= 6
    assert not caplog.messages


def test_an_old_log_as_a_frame_and_as_a_plot():
    Path("old.txt").write_text(OLD_LOG)
    log = open_log("old.txt")
    first = log().iloc[0]
    assert (str(first.timestamp), *first[1:]) == (
        *("2018-03-24 10:00:00", 0, 150, 60, 90, 30, 0, 0, 2505, 875),
    )
    plot = log.plot()
    assert (plot.width, plot.height, plot.y_range.start, plot.y_range.end) == (600, 400, 0, 110)
    assert lines(plot) == {
        "GPU 0": pytest.approx([90, 91, 92, math.nan, 93], nan_ok=True),
        "GPU 1": pytest.approx([math.nan], nan_ok=True),
    }
    plot = log.plot("pwr", 1, 300, 200, (0, 250))
    assert (list(lines(plot)), plot.width, plot.y_range.end) == (["GPU 0"], 300, 250)
    assert math.isnan(log.plot("power_watts").y_range.end)  # Bokeh fits it to the data
    with pytest.raises(UsageError, match=r"no 'util'\. Choose from pwr, temp, sm"):
        log.plot("util")


def test_a_log_with_no_times_and_no_indices():
    Path("q.csv").write_text("uuid, memory.used [MiB]\nGPU-b, 1\nGPU-a, 2\nGPU-b, 3\n")
    log = open_log("q.csv")
    assert log().timestamp.isna().all()
    assert lines(log.plot("memory_used_bytes")) == {"GPU 0": [2**20, 3 * 2**20], "GPU 1": [2**21]}


def test_without_the_plot_extra_it_logs_and_names_the_install_command(driver):
    result = python("""
import sys
sys.modules.update(pandas=None, bokeh=None)
from gpumon.file import log_context
with log_context("gpu.log") as log:
    pass
log()
""")
    assert result.stderr.endswith('pip install ".[plot]"\n')
    assert os.path.getsize("gpu.log") > 2000
