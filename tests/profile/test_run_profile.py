"""`gpumon run --profile` with the real py-spy, on plain Python. tests/vm has it under Yama."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpumon.commands.run.profiler import Profiler
from gpumon.sources.stacks.budget import Budget
from tests.history import events, stored
from tests.profile.jobs import STARTUP_FOLDER, ProfiledJob, line_of
from tests.support import wait_for
from tests.traces import steady, summary_of

DECODING = """
def decode_images(password):
    time.sleep(0.05)
hold_gpu()
while not is_told_to_end():
    decode_images("s3c" + "ret")
"""


@pytest.fixture(autouse=True)
def always_the_standin(driver):
    """No test here may reach a real GPU."""


def py_spies(job):
    return list(filter(_is_py_spy, psutil.Process(job.running.pid).children()))


def _is_py_spy(process):
    try:
        return process.name() == "py-spy" and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_line_of_a_python_that_a_shell_starts_is_named_in_every_view(gpumon, driver):
    job = ProfiledJob(gpumon, driver, DECODING, "sh", "-c", f"{sys.executable} job.py; true")
    job.run_for(4)
    summary = job.end()
    place, line = summary["profile"][0], line_of("time.sleep")
    assert (place["function"], place["file"]) == ("decode_images", os.path.abspath("job.py"))
    assert (place["line"], place["activity"], place["gpus"]) == (line, None, [0])
    assert 1 < place["gpu_waiting_seconds"] <= summary["profile_total"]["gpu_waiting_seconds"]
    sentence = f"of that were in decode_images (job.py:{line})."
    assert sentence in job.output()
    assert sentence in " ".join(gpumon("job", "last").stdout.split())
    assert json.loads(gpumon("job", "last", "--json").stdout)["profile"] == summary["profile"]
    page = Path("run.html").read_text()
    assert f'<text x="6" y="1.3em">&lt;module&gt; (job.py:{line + 3})' in page
    assert "s3cret" not in f"{summary}{page}{stored('event')}"


def test_no_owners_keeps_no_code(gpumon, driver):
    job = ProfiledJob(gpumon, driver, DECODING, sys.executable, "job.py", options=["--no_owners"])
    job.run_for(3)
    summary = job.end()
    assert summary["profile"][0]["function"] is None
    assert "--no_owners hides" in summary["notes"][-1]
    shown = f"{summary}{job.output()}{Path('run.html').read_text()}{events('run_end')}"
    assert "decode_images" not in shown


def test_the_job_goes_on_if_py_spy_and_then_gpumon_are_killed(gpumon, driver):
    job = ProfiledJob(gpumon, driver, f"{DECODING}open('done', 'w')", sys.executable, "job.py")
    [first] = wait_for(lambda: py_spies(job))
    first.kill()
    [second] = wait_for(lambda: [each for each in py_spies(job) if each != first])
    job.running.signal(signal.SIGKILL)
    assert "TracerPid:\t0\n" in Path(f"/proc/{job.pids[0]}/status").read_text()
    Path("end").touch()
    wait_for(Path("done").exists)
    wait_for(lambda: not _is_py_spy(second))


def test_a_job_that_is_not_python_runs_as_ever_with_one_note(gpumon):
    result = gpumon("run", "--profile", "--json", "run.json", "sh", "-c", "cat; exit 3", input="in")
    summary = json.loads(Path("run.json").read_text())
    assert (result.returncode, result.stdout, summary["profile"]) == (3, "in", None)
    [note] = [note for note in summary["notes"] if "profile" in note]
    assert note.startswith("No profile: The job is not Python")


def test_without_py_spy_the_note_names_the_extra(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    profiler = Profiler(hides_code=False)
    profiler.start(0)
    assert '".[profile]"' in profiler.add_to(summary_of(steady({}))).verdict.notes[-1]


@pytest.mark.parametrize("scope", [0, 1, 2])
def test_only_a_ptrace_scope_of_1_changes_the_pythonpath(driver, monkeypatch, scope):
    folder = driver.machine.root / "proc/sys/kernel/yama"
    folder.mkdir(parents=True)
    (folder / "ptrace_scope").write_text(f"{scope}\n")
    monkeypatch.setenv("PYTHONPATH", "mine")
    path = Profiler(hides_code=False).environment().get("PYTHONPATH")
    assert path == (f"{STARTUP_FOLDER}:mine" if scope == 1 else None)


@pytest.mark.parametrize("own", ["", "x = 1", "import missing"])
def test_the_start_up_hook_leaves_the_path_and_a_users_sitecustomize_as_they_were(own):
    if own:
        Path("sitecustomize.py").write_text(f"print('mine'); {own}")

    def started(path):
        code = "import sys; print(sys.path, getattr(sys.modules.get('sitecustomize'), 'x', 0))"
        env = {"PYTHONPATH": path, "_GPUMON_READER": str(os.getpid())}
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    assert started(f"{STARTUP_FOLDER}:{os.getcwd()}") == started(os.getcwd())


def test_sampling_goes_on_where_gpumons_own_work_would_take_the_whole_budget():
    budget = Budget(1)
    budget.add_recording(100, 1)
    assert budget.is_spent
    budget.add_time(100, 5)
    assert not budget.is_spent


@pytest.mark.parametrize(("cores", "processes", "share"), [(1, 1, 1), (2, 4, 1), (8, 64, 4)])
def test_the_budget_holds_whatever_a_sample_costs(cores, processes, share):
    budget, spent, ends = Budget(cores), 0.0, {}
    for second in range(20_000):
        budget.add_time(1, 0)
        for number in range(processes):
            end, samples = ends.get(number, (0, 0))
            if end <= second:
                if samples:
                    spent += (cost := 0.05 + 0.002 * samples)
                    budget.add_recording(samples, cost)
                rate, seconds = (0, 0) if budget.is_spent else budget.plan(processes)
                ends[number] = (second + seconds, rate * seconds)
    assert 0.7 * share < 100 * spent / 20_000 < 1.05 * share
