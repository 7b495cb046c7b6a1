"""The samples that a release stored in its history, log and spool open whole."""

import contextlib
import gzip
import json
import re
import sqlite3
import zlib
from pathlib import Path

import pytest

from tests.releases.answers import ask, differences
from tests.releases.recorded import releases, unpack
from tests.releases.staging import DAY_NS, HOST, TODAY_NS, Clock
from tests.stores import Store


@pytest.fixture(params=releases(), ids=lambda folder: folder.name)
def release(request, gpumon):
    """What it answered. Its data is unpacked into `kept`, and it is two days later."""
    unpack(request.param / "data.tar.xz")
    Clock(gpumon, TODAY_NS + 2 * DAY_NS)
    return json.loads((request.param / "answers.json").read_text())


def assert_same_answers(gpumon, release):
    for words, answer in release["answers"]:
        assert list(differences(answer, ask(gpumon, words))) == [], words


def rows_by_tier():
    with contextlib.closing(sqlite3.connect("kept/history.sqlite")) as database:
        tables = ("gpu", "gpu_minutes", "gpu_hours")
        return [database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]


def spool_folder(url, database):
    """As version 1 of the spool names it."""
    destination = f"{url}\0{database}".encode()
    return Path(f"kept/spool-v1/{zlib.crc32(destination):08x}{zlib.adler32(destination):08x}")


def test_its_history_and_log_give_its_answers(release, gpumon):
    assert all(rows_by_tier())
    assert_same_answers(gpumon, release)


def test_its_history_is_written_on_and_rolled_up_without_loss(release, gpumon, driver):
    raw, minutes, hours = rows_by_tier()
    Clock(gpumon, TODAY_NS + 90 * DAY_NS)
    assert gpumon(HOST, "--state_dir=kept", "--duration=0.1").returncode == 0
    Store(Path("kept")).tidy(TODAY_NS + 60 * DAY_NS)
    assert raw and rows_by_tier()[1:] == [0, hours + 2 * minutes]
    assert_same_answers(gpumon, release)


def test_its_log_is_continued(release, gpumon, driver):
    before = Path("kept/log.csv").read_text()
    result = gpumon(HOST, "--csv=kept/log.csv", "--team=a b", "--duration=0.1")
    assert result.returncode == 0, result.stderr
    after = Path("kept/log.csv").read_text()
    assert after.startswith(before)
    summary = ask(gpumon, ("report", "kept/log.csv", "--json"))
    assert sum(gpu["samples"] for gpu in summary["gpus"]) == after.count("\n") - 1
    assert len(after) > len(before)


def test_its_spool_is_found_and_sent_whole(release, gpumon, driver, influx, database):
    old = spool_folder(release["spooled_for"], "gpudb")
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in old.glob("*/*.gz")).splitlines()
    new = old.rename(spool_folder(influx.url, database))
    batches = list(new.glob("*/*.gz"))
    daemon = gpumon.start(influx.url, "admin", "pw", database, "--state_dir=kept")
    daemon.wait_until(lambda: not any(path.exists() for path in batches), "empty spool")
    assert daemon.stop() == 0
    assert list(new.glob("*/*.gz")) == []
    # Lines with the same series and time become one point.
    points = {(re.split(rb"(?<!\\) ", line)[0], line.split()[-1]) for line in lines}
    assert len(influx.query("SELECT * FROM /.*/ WHERE team = 'a b'", database)) == len(points) > 20
