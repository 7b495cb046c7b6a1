"""Folders in .tools/vm that are slow to build, each kept under a hash of its recipe."""

import fcntl
import hashlib
import shutil
import subprocess

from tests.support import ROOT

CACHE = ROOT / ".tools" / "vm"


def cached(name, recipe, build):
    """Return the folder that `build(folder)` fills. Parallel runs wait for one build."""
    folder = CACHE.resolve() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


def run(*command, **options):
    """Run a command on the host and return its output. A failure shows all that it printed."""
    __tracebackhide__ = True
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{words}\n{result.stdout}{result.stderr}"
    return result.stdout
