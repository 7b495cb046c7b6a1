"""What the library's tests share."""

import logging
import subprocess
import sys
import threading
import time

from tests.support import ROOT, wait_for

FAST = 0.05


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("gpumon")]


def warnings_in(caplog):
    return [
        r.message for r in caplog.records if r.name == "gpumon" and r.levelno >= logging.WARNING
    ]


def fresh(collector, prefix):
    """What `collect` gives once a sample has been taken from now on."""
    now = time.time()
    wait_for(lambda: collector.collect()[f"{prefix}/last_timestamp"] > now)
    return collector.collect()


def python(*arguments):
    """Runs a new interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def example(name):
    return python(ROOT / "examples" / name)
