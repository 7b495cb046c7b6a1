"""Compile the stand-in on demand."""

import functools
import hashlib
import importlib.metadata
import os
import subprocess
import tempfile
from pathlib import Path

from . import state

NAME = "libnvidia-ml.so.1"
CACHE = Path(__file__).resolve().parents[2] / ".tools" / "standin"
FLAGS = ["-shared", "-fPIC", "-O2", "-Wall", f"-Wl,-soname,{NAME}", "-Wl,-Bsymbolic"]
BUILDS = {
    "current": [],
    "old": ["-DOLD_DRIVER"],  # like R470
    "early_535": ["-DEARLY_535"],  # has the symbol that gives away 32-byte process records
    "no_processes": ["-DNO_PROCESSES"],
    # For tests/vm, where services and containers get no variable from a test.
    "guest": ['-DSTATE_PATH="/dev/shm/standin/nvml-state"'],
    "missing": None,  # a file that cannot be loaded, which also hides a real driver
}


def nvidia_header():
    files = importlib.metadata.files("nvidia-nvml-dev")
    return next(Path(file.locate()) for file in files if file.name == "nvml.h")


@functools.cache
def library(build="current"):
    """Return the path of one build of the library, alone in its folder."""
    inputs = [nvidia_header(), Path(__file__), *sorted(state.SOURCES.iterdir())]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs)) + state.c_header().encode())
    defines = BUILDS[build]
    path = CACHE / digest.hexdigest()[:12] / build / NAME
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parallel test workers may all get here: each compiles apart, and renaming is atomic.
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        output = Path(scratch, NAME)
        output.touch()
        if defines is not None:
            Path(scratch, "state.h").write_text(state.c_header())
            includes = [f"-I{scratch}", f"-I{nvidia_header().parent}"]
            sources = sorted(state.SOURCES.glob("*.c"))
            subprocess.run(["cc", *FLAGS, *defines, *includes, *sources, "-o", output], check=True)
        os.replace(output, path)
    return path
