"""Waiting, ports, finding programs, and running the gpumon command."""

import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.standin.machine import ROOT_VARIABLE, Machine

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 30

_ports_given = set()


def wait_for(condition, timeout=TIMEOUT):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def isolate(folder, machine_root, monkeypatch):
    """Keeps the developer's settings, `.env`, history and daemon out, and works in `folder`."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    for name in list(os.environ):
        if name.startswith(("GPUMON_", "INFLUXDB_")) or name in ("CUDA_VISIBLE_DEVICES", "COLUMNS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv(ROOT_VARIABLE, str(Machine(machine_root).root))


def free_port():
    # Below the range that the kernel hands to clients, which could take a stopped server's port.
    while True:
        port = random.SystemRandom().randrange(10000, 32768)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def program(name):
    """The path of a program on the PATH or fetched by `make test`; without it the test skips."""
    path = shutil.which(name) or shutil.which(name, path=ROOT / ".tools" / "bin")
    return path or pytest.skip(f"{name} is not on the PATH or in .tools/bin (see `make servers`)")


class Running:
    """A command in the background, with stdout and stderr together in one file."""

    def __init__(self, command, log, env=None, pass_fds=()):
        self._log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                env=env,
                pass_fds=pass_fds,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that kill() reaches its children too
            )
        self.pid = self.process.pid

    @property
    def alive(self):
        return self.process.poll() is None

    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, condition, what, timeout=TIMEOUT):
        """Like `wait_for`, but give up at once if the command ends, and show its output."""
        __tracebackhide__ = True
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.alive or condition(), timeout)
        if result := condition():
            return result
        raise AssertionError(f"no {what}; status {self.process.poll()}, output:\n{self.output()}")

    def wait_for_output(self, text, timeout=TIMEOUT):
        __tracebackhide__ = True
        self.wait_until(lambda: text in self.output(), repr(text), timeout)
        return self.output()

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        __tracebackhide__ = True
        self.wait_until(lambda: not self.alive, "exit", timeout)
        return self.process.returncode

    def stop(self, timeout=TIMEOUT):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        return self.process.wait()


class Gpumon:
    """Runs the installed command. `env` adds to the test's environment; None removes a variable."""

    def __init__(self, log_folder):
        self._log_folder = log_folder
        self._started = []
        script = Path(sys.executable).with_name("gpumon")
        # `make test-gpu VENV=` installs nothing, and puts the checkout on PYTHONPATH.
        self.command = [str(script)] if script.exists() else [sys.executable, "-m", "gpumon"]

    def __call__(self, *arguments, env=None, input="", timeout=2 * TIMEOUT, encoding=None):
        return subprocess.run(
            [*self.command, *map(str, arguments)],
            env=_environment(env),
            input=input,
            capture_output=True,
            text=True,
            encoding=encoding,
            timeout=timeout,
        )

    def start(self, *arguments, env=None):
        log = self._log_folder / f"{len(self._started)}.log"
        running = Running([*self.command, *map(str, arguments)], log, _environment(env))
        self._started.append(running)
        return running

    def close(self):
        for running in self._started:
            running.kill()
            print(running.output())  # pytest shows this if the test failed


def _environment(changes):
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


@contextlib.contextmanager
def full_disk(size):
    """No file of this process can grow past `size`, so a write stops half way."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
