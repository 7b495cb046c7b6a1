"""Which command a command line names, and which of its words are tags."""

import pytest

from gpumon.cli import COMMANDS


@pytest.mark.parametrize("line", ["{}", "{} --quiet", "--quiet {}"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_misspelling_of_any_command_is_refused(start, capsys, name, line):
    for typed in (name[:-2] + name[-1] + name[-2], name + name[-1], name.capitalize()):
        assert start(line.format(typed)) == (2, None)
        assert f"gpumon {name}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("localhost", "localhost"),
        ("record server", "server"),
        ("record health", "health"),
        ("--host server", "server"),
        ("server:8086", "server"),
        ("server admin pw gpudb", "server"),
    ],
)
def test_a_server_that_is_named_like_a_command_can_be_given(start, line, host):
    status, settings = start(line)
    assert (status, settings.endpoint.url) == (0, f"http://{host}:8086")


def test_no_arguments_record_into_the_local_history(start):
    status, settings = start("")
    assert (status, settings.endpoint) == (0, None)


def test_two_dashes_end_the_options(start):
    _, settings = start("-- localhost admin -secret")
    assert settings.password == "-secret"


@pytest.mark.parametrize(
    ("key", "command"),
    [("price", "report"), ("name", "run"), ("sort", "jobs"), ("exit-codes", "health")],
)
def test_another_commands_option_is_a_tag_with_a_warning(start, capsys, key, command):
    _, settings = start(f"--{key}=1")
    assert settings.tags == ((key, "1"),)
    assert command in capsys.readouterr().err


@pytest.mark.parametrize("key", ["project", "budget", "price", "pricing", "concurrency"])
def test_a_tag_that_looks_like_a_billing_option_stays_a_tag(start, key):
    _, settings = start(f"--{key}=1 --budgets=b.csv --currency=eur")
    assert (settings.tags, settings.budgets.name, settings.currency) == (
        ((key, "1"),),
        "b.csv",
        "EUR",
    )


def test_an_ordinary_tag_gets_no_warning(start, capsys):
    _, settings = start("--rack 7 --project=a")
    assert settings.tags == (("project", "a"), ("rack", "7"))
    assert capsys.readouterr().err == ""
