"""The histories of the releases give their answers from a server."""

import json
from pathlib import Path

import pytest

from tests.releases.answers import ask, differences
from tests.releases.recorded import releases, unpack
from tests.releases.staging import DAY_NS, TODAY_NS, Clock
from tests.storage.test_transfer import Transfer


def from_server(words, transfer):
    return [
        *(word for word in words if not word.startswith("--state_dir")),
        *transfer.server.arguments,
    ]


@pytest.mark.parametrize("release", releases(), ids=lambda folder: folder.name)
def test_a_history_in_all_tiers_gives_the_releases_bill(release, gpumon, influx):
    unpack(release / "data.tar.xz")
    Clock(gpumon, TODAY_NS + 2 * DAY_NS)
    transfer = Transfer(Path("kept"), influx)
    transfer.send()
    answers = json.loads((release / "answers.json").read_text())["answers"]
    answers = [(words, answer) for words, answer in answers if "--state_dir=kept" in words]
    assert answers
    for words, answer in answers:
        assert list(differences(answer, ask(gpumon, from_server(words, transfer)))) == [], words


@pytest.mark.parametrize("release", releases("lab.tar.xz"), ids=lambda folder: folder.name)
def test_a_labs_history_gives_the_releases_answers(release, gpumon, influx):
    unpack(release / "lab.tar.xz")
    said = json.loads(Path("lab.json").read_text())
    Clock(gpumon, said["now_ns"], is_running=False)
    transfer = Transfer(Path("lab"), influx)
    transfer.send()
    answers = [(w, answer) for w, answer in said["answers"] if w[0] != "export" and "--json" in w]
    assert {words[0] for words, _ in answers} == {"report", "jobs", "job", "health"}
    for words, answer in answers:
        assert list(differences(answer, ask(gpumon, from_server(words, transfer)))) == [], words
