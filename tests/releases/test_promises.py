"""Programs written against a release keep working, and what it stored opens whole."""

import contextlib
import gzip
import json
import sqlite3
import tarfile
from pathlib import Path

import pytest

from gpumon.config.settings import load_settings
from gpumon.storage.influx.spool import backlog_bytes, spool_folder
from tests.library import conftest as library
from tests.releases import surface
from tests.releases.record import DAY_NS, HOST, TODAY_NS
from tests.stores import Store

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
driver = library.driver  # no monitor outlives it
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """What it offered and answered. Its data is unpacked into `kept`."""
    with tarfile.open(request.param / "data.tar.xz") as archive:
        archive.extractall(filter="data")
    names = ("surface.json", "answers.json")
    offered, answered = (json.loads((request.param / name).read_text()) for name in names)
    return offered | answered


def broken_signatures(released, current):
    return {
        name: (old, current.get(name, "gone"))
        for name, old in released.items()
        if name not in current or not takes_every_old_call(old, current[name])
    }


def takes_every_old_call(old, new):
    if old is None or new is None:
        return old == new
    in_order = [parameter for parameter in old if parameter[1] in POSITIONAL]
    added = [parameter for parameter in new if parameter not in old]
    return (
        new[: len(in_order)] == in_order
        and all(parameter in new for parameter in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def as_far_as(old, new):
    """`new` without the keys that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return pytest.approx(new) if isinstance(new, float) else new


def assert_same_answers(gpumon, release):
    for words, answer in release["answers"]:
        result = gpumon(*words)
        assert result.returncode == 0, result.stderr
        assert answer == as_far_as(answer, json.loads(result.stdout))


def rows_by_tier():
    with contextlib.closing(sqlite3.connect("kept/history.sqlite")) as database:
        tables = ("gpu", "gpu_minutes", "gpu_hours")
        return [database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda a, c=2, b=1, *, d=3: 0, False),
        (lambda a, b=2, *, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_the_comparison_of_signatures_finds_each_kind_of_break(new, is_kept):
    old = surface.parameters(lambda a, b=1, *, d=3: 0)
    assert takes_every_old_call(old, surface.parameters(new)) == is_kept


def test_options_are_kept(release, gpumon):
    commands = {option.split()[0] for option in release["options"]}
    assert set(release["options"]) - set(surface.options(gpumon, commands)) == set()


def test_fields_tags_and_event_kinds_are_kept(release):
    assert set(release["schema"]) - set(surface.schema()) == set()


def test_a_tag_that_it_accepted_is_still_accepted(release):
    reserved = {name.split()[2] for name in release["schema"]}
    later = {name.split()[2] for name in surface.schema() if " kind " not in name} - reserved
    for name in later:
        assert dict(load_settings(tags={name: "mine"}).tags) == {name: "mine"}


def test_json_keys_and_csv_columns_are_kept(release, gpumon, driver):
    assert set(release["output_keys"]) - set(surface.output_keys(gpumon, driver)) == set()


def test_python_signatures_are_kept(release, driver):
    current = surface.signatures() | surface.returned_objects(driver)
    assert broken_signatures(release["signatures"], current) == {}


@pytest.mark.frameworks
def test_the_callbacks_signatures_are_kept(release, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    current = surface.signatures(surface.CALLBACK_MODULES)
    assert broken_signatures(release["callbacks"], current) == {}


def test_its_history_and_log_give_its_answers(release, gpumon):
    assert all(rows_by_tier())
    assert_same_answers(gpumon, release)


def test_its_history_is_written_on_and_rolled_up_without_loss(release, gpumon, driver):
    raw, minutes, hours = rows_by_tier()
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
    summary = json.loads(gpumon("report", "kept/log.csv", "--json").stdout)
    assert sum(gpu["samples"] for gpu in summary["gpus"]) == after.count("\n") - 1
    assert len(after) > len(before)


def test_its_spool_is_found_and_sent_whole(release, gpumon, driver, influx, database):
    def folder(**options):
        return spool_folder(Path("kept"), load_settings(options).endpoint)

    old = folder(host=release["spooled_for"])
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in old.glob("*/*.gz")).splitlines()
    new = old.rename(folder(host=influx.url, database=database))
    daemon = gpumon.start(influx.url, "admin", "pw", database, "--state_dir=kept")
    daemon.wait_for_output("Created the database")
    assert daemon.stop() == 0
    assert backlog_bytes(new) == 0
    assert len(influx.query("SELECT * FROM /.*/ WHERE team = 'a b'", database)) == len(lines) > 20
