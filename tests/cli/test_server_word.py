"""Which first words are taken as a server. These tests start no daemon."""

import re
from pathlib import Path

import pytest

from gpumon.cli import COMMANDS
from tests.support import ROOT

LONE_WORD_LINES = [
    "{}",
    "{} --quiet",
    "--quiet {}",
    "--port 8086 {} --token t --database gpus",
    "--rack 7 {} --project=a",
    "{} --json",
    "{} --all",
    "--all --quiet {}",
    "{} -v",
    "{} --help",
    "-- {}",
]


@pytest.mark.parametrize("line", LONE_WORD_LINES)
@pytest.mark.parametrize("word", ["status", "ps", "help", "gpu-01", "node_3", "4711", "0.5", "a/b"])
def test_a_lone_word_that_is_no_address_is_refused(start, capsys, word, line):
    assert start(line.format(word)) == (2, None)
    assert f"gpumon record {word}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "url"),
    [
        ("localhost", "http://localhost:8086"),
        ("--quiet LocalHost", "http://localhost:8086"),
        ("influx.example.org --quiet", "http://influx.example.org:8086"),
        ("127.0.0.1", "http://127.0.0.1:8086"),
        ("::1", "http://[::1]:8086"),
        ("[::1]", "http://[::1]:8086"),
        ("status:9000", "http://status:9000"),
        ("https://status", "https://status"),
        ("admin:pw@status", "http://status:8086"),
        ("record status", "http://status:8086"),
        ("record jbo 123", "http://jbo:8086"),
        ("--host status", "http://status:8086"),
        ("localhost admin", "http://localhost:8086"),
        ("myserver admin pw", "http://myserver:8086"),
        ("myserver admin --password pw", "http://myserver:8086"),
        ("myserver admin pw gpudb", "http://myserver:8086"),
        ("myserver --quiet admin pw gpudb 9000 s", "http://myserver:9000"),
        ("myserver admin -- -pw gpudb", "http://myserver:8086"),
    ],
)
def test_an_address_or_a_name_with_a_login_is_a_server(start, line, url):
    _, settings = start(line)
    assert settings.endpoint.url == url


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("jbo 123", "gpumon job"),
        ("jbo 123 --password pw", "gpumon job"),
        ("jbo 123 124", "gpumon job"),
        ("--demo job 123", "gpumon job"),
        ("rnu -- python train.py 3", "gpumon run"),
        ("--quiet run python train.py 3", "gpumon run"),
        ("help top", "gpumon --help"),
        ("show jobs", "gpumon record show"),
    ],
)
def test_a_mistaken_command_with_arguments_is_refused(start, capsys, line, advice):
    Path(".env").write_text("INFLUXDB_USER_PASSWORD=of-another-project\n")
    assert start(line) == (2, None)
    assert advice in capsys.readouterr().err


def test_a_password_in_the_environment_completes_a_login(start, monkeypatch):
    monkeypatch.setenv("GPUMON_PASSWORD", "pw")
    _, settings = start("myserver admin")
    assert settings.endpoint[:4] == ("http://myserver:8086", "gpudb", "admin", "pw")


@pytest.mark.parametrize("line", ["-p hunter2", "me:hunter2@db:port", "jbo me hunter2"])
def test_a_refusal_repeats_no_password(start, capsys, line):
    assert start(line) == (2, None)
    assert "hunter2" not in capsys.readouterr().err


def test_an_option_without_its_value_does_not_take_another_word(start):
    assert start("localhost --hostname") == (2, None)


def test_the_first_words_of_the_manuals_examples_are_accepted(start):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = "".join(re.findall(r"(?s)```sh\n(.*?)```", "".join(map(Path.read_text, pages))))
    words = set(re.findall(r"(?m)^gpumon +([^-#\s]\S*)", examples)) - set(COMMANDS)
    assert "localhost" in words
    assert {word for word in words if start(word)[0] != 0} == set()
