"""--help, and completion through the script that a real bash is given."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from gpumon.cli import COMMANDS, load_command
from gpumon.cli.help import GROUPS
from gpumon.config.settings import OPTIONS

COMPLETE = """
eval "$(_GPUMON_COMPLETE=bash_source gpumon)"
compopt() { echo "$2"; }  # the real one works only at a prompt
COMP_WORDS=(gpumon "$@") COMP_CWORD=$#
_gpumon_completion gpumon
echo "${COMPREPLY[@]}"
"""


def test_each_setting_is_in_one_group():
    grouped = [name for names in GROUPS.values() for name in names]
    assert [name for name in OPTIONS if grouped.count(name) != 1] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_option_once_under_a_heading(gpumon, name):
    text = gpumon(name, "--help").stdout
    options = [word for p in load_command(name).params for word in p.opts if word[0] == "-"]
    assert sorted(re.findall(r"^  (--\w+)", text, re.MULTILINE)) == sorted(options)
    assert name == "setup" or re.search(r"^Store:\n  --host ", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("re", "record report"),
        ("--prom", "--prometheus"),
        ("localhost admin --rack 7 --ser", "--series_name"),
        ("--quiet --no_", "--no_owners"),
        ("top --fr", "--free"),
        ("jobs --sort i", "idle"),
        ("report --html out.txt --by a", "account"),
        ("report --rows x --gpu_", "--gpu_hour_price"),
        ("report lo", "default"),  # bash's own, of file names
        ("run -- python tr", "default"),
        ("--state_dir x", "dirnames"),
    ],
)
def test_bash_completes_commands_options_and_values(gpumon, line, offered):
    path = f"{Path(gpumon.command[0]).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-c", COMPLETE, "bash", *line.split()],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert (result.stdout.strip(), result.stderr) == (offered, "")
