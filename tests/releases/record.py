"""Adds the checkout as a release: python -m tests.releases.record COMMIT (needs `make test-all`)"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.releases import lab, surface
from tests.releases.recorded import releases, surface_of
from tests.releases.staging import DAY_NS, HOST, TODAY_NS
from tests.standin import Driver, Process
from tests.stores import Store
from tests.support import Gpumon, free_port, isolate

PERIOD = ("--since=2026-04-01T00:00Z", "--until=2026-06-02T00:00Z", "--price=0.3")
QUESTIONS = [
    *(("report", "--state_dir=kept", *PERIOD, f"--by={by}", "--json") for by in ("user", "gpu")),
    ("report", "kept/log.csv", "--json"),
]


def store_data(gpumon, driver):
    """Into the folder `kept`: a history with all three tiers, a spool and a log."""
    driver.install("h100", "geforce", "h100_mig")
    driver.gpus[0].set_processes([Process(os.getpid(), utilization=50)])
    for days_ago in (40, 5, 0):
        gpumon.command = surface.command_at(TODAY_NS - days_ago * DAY_NS)
        daemon = gpumon.start(HOST, "--state_dir=kept", "--duration=6", "--flush_interval=0.5")
        daemon.wait_for_output("Recording")
        driver.gpus[0].xid(31)
        assert daemon.wait() == 0
    Store(Path("kept")).tidy(TODAY_NS)  # a daemon counts only the hours that have points
    gpumon.command = surface.command_at(TODAY_NS + 60 * 10**9)
    assert gpumon("run", HOST, "--state_dir=kept", "sleep", 1).returncode == 0
    server = f"http://127.0.0.1:{free_port()}"  # no one listens there
    gpumon(server, HOST, "--state_dir=kept", "--duration=2", "--csv=kept/log.csv", "--team=a b")
    return server


def record(gpumon, driver, target):
    os.environ.update(driver.environment(), KERAS_BACKEND="torch")
    driver.attach()
    command = gpumon.command
    offered = {
        "schema": surface.schema(),
        "options": surface.options(gpumon),
        "output_keys": surface.output_keys(gpumon, driver),
        "signatures": surface.signatures() | surface.returned_objects(driver),
        "callbacks": surface.callbacks(),
        "metrics": surface.metrics(gpumon, driver),
    }
    added = {part: _added(part, names) for part, names in offered.items()}
    (target / "surface.json").write_text(_a_line_each(added))
    server = store_data(gpumon, driver)
    gpumon.command = command
    answers = [[words, json.loads(gpumon(*words).stdout)] for words in QUESTIONS]
    (target / "answers.json").write_text(_a_line_each({"spooled_for": server, "answers": answers}))
    _pack(target / "data.tar.xz", "kept")
    driver.machine.reboot()
    lab.record(gpumon, driver)
    _pack(target / "lab.tar.xz", "lab", "status", "lab.json")


def _added(part, names):
    """Those that no earlier release lists in the same form."""
    earlier = [surface_of(release).get(part, ()) for release in releases()]
    if isinstance(names, list):
        return [name for name in names if not any(name in each for each in earlier)]
    return {
        name: form
        for name, form in names.items()
        if not any(name in each and each[name] == form for each in earlier)
    }


def _pack(path, *names):
    def without_owner(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    with tarfile.open(path, "w:xz") as archive:
        for name in names:
            archive.add(name, filter=without_owner)


def _a_line_each(document):
    def lines(value):
        if isinstance(value, str):
            return json.dumps(value)
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return "{\n" + ",\n".join(json.dumps(dict([pair]))[1:-1] for pair in value.items()) + "\n}"

    return "{" + ",\n".join(f'"{key}": {lines(value)}' for key, value in document.items()) + "}\n"


if __name__ == "__main__":
    release = Path(__file__).with_name(sys.argv[1])
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        isolate(Path(folder), Path(folder, "root"), monkeypatch)
        with contextlib.closing(Gpumon(Path(folder))) as installed:
            record(installed, Driver(folder), release)
