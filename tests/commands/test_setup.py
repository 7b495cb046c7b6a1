"""What `gpumon setup` prints and refuses, and its single steps. tests/vm runs the whole of it."""

import os
import shutil
from pathlib import Path

import pytest

from gpumon.commands.setup import command, earlier_install, program, slurm, units
from gpumon.commands.setup.steps import Dialog, SetupFault, Step, run_steps, write_file
from gpumon.config.shared import system_path
from gpumon.model.errors import Failure

NO_DIALOG = Dialog(print, pytest.fail, pytest.fail)


def put(name, text, mode=0o644):
    path = system_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def machine():
    return {path: path.is_file() and path.read_bytes() for path in system_path("/").rglob("*")}


@pytest.mark.parametrize("options", [(), ("--server",), ("--remove",)])
def test_a_dry_run_changes_nothing_and_shows_no_password(gpumon, driver, options):
    put("/etc/gpumon-service.env", "GPUMON_PASSWORD=hunter2\nGPUMON_NOTIFY=json://hunter2@a\n")
    put("/etc/gpumon/server/admin.env", "GPUMON_PASSWORD=hunter2\n")
    put("/etc/systemd/system/gpumon.service", "[Service]\nExecStart=/bin/gpumon a b hunter2\n")
    before = machine()
    result = gpumon("setup", "--dry_run", *options)
    assert result.returncode == 0, result.stderr
    assert str(units.unit_path(units.RECORDER)) in result.stdout
    assert "hunter2" not in result.stdout + result.stderr
    assert machine() == before


def test_a_dry_run_shows_the_unit_with_this_program(gpumon):
    assert f"ExecStart={program.program_path()} record" in gpumon("setup", "--dry_run").stdout


@pytest.mark.parametrize("options", [(), ("--server",), ("--join", "file"), ("--remove",)])
def test_without_systemd_nothing_is_changed(gpumon, options):
    before = machine()
    result = gpumon("setup", *options)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert machine() == before


def test_without_root_nothing_is_changed(monkeypatch):
    system_path("/run/systemd/system").mkdir(parents=True)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    before = machine()
    with pytest.raises(Failure) as caught:
        command.set_up(command.Request(), NO_DIALOG)
    assert caught.value.cause is SetupFault.NO_ROOT
    assert machine() == before


def test_two_roles_at_once_are_bad_usage(gpumon):
    assert gpumon("setup", "--server", "--remove", "--dry_run").returncode == 2


def test_a_server_without_a_driver_gets_no_recorder(gpumon, driver):
    result = gpumon("setup", "--server", "--dry_run", env=driver.environment("missing"))
    assert str(units.unit_path(units.PAGES)) in result.stdout
    assert str(units.unit_path(units.RECORDER)) not in result.stdout


def test_steps_stop_at_a_failure_and_a_second_run_does_only_the_rest():
    Path("folder").write_text("a file is in the way")
    steps = [write_file(Path(name), "text") for name in ("first", "folder/second", "third")]
    with pytest.raises(Failure) as caught:
        run_steps(steps, print)
    assert caught.value.cause is SetupFault.STEP_FAILED
    assert sorted(os.listdir()) == ["first", "folder"]
    Path("folder").unlink()
    said = []
    run_steps(steps, said.append)
    assert said == [step.title for step in steps[1:]]


def test_an_interruption_says_at_which_step_it_came():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(Failure) as caught:
        run_steps([Step("the only step", interrupt)], print)
    assert caught.value.cause is SetupFault.STEP_FAILED


@pytest.mark.parametrize(
    ("path", "folder"),
    [("/home/a/venv/bin/gpumon", "/home"), ("/tmp/v/gpumon", "/tmp"), ("/usr/bin/gpumon", None)],
)
def test_a_folder_that_the_unit_hides_is_found(path, folder):
    assert program.closed_folder(Path(path), None) == (folder and Path(folder))


def test_a_unit_that_was_only_copied_leaves_no_drop_in():
    unit = program.packaged_file(units.RECORDER).replace("User=gpumon", "DynamicUser=yes")
    unit = unit.replace(str(program.program_path()), "/opt/old/bin/gpumon")
    assert earlier_install.own_changes(unit) == ""


def test_the_admins_lines_of_a_unit_are_kept():
    unit = program.packaged_file(units.RECORDER)
    unit = unit.replace("gpumon record", "gpumon record \\\n  --rack=7")
    unit = unit.replace("Groups=video", "Groups=video proc").replace(".service\n", ".service a\n")
    assert earlier_install.own_changes(unit).split() == [
        *("[Unit]", "After=nvidia-persistenced.service", "a", "[Service]", "ExecStart="),
        *(f"ExecStart={program.program_path()}", "record", "--rack=7"),
        *("SupplementaryGroups=video", "proc"),
    ]


def test_slurm_is_found_outside_the_path_and_given_to_the_service_and_the_check(monkeypatch):
    squeue = put("/opt/slurm/bin/squeue", "#!/bin/sh\n", 0o755)
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("SLURM_CONF", "/opt/slurm/etc/slurm.conf")
    monkeypatch.setattr(slurm, "_slurmd_processes", list)  # other tests run a real slurmd
    run_steps(slurm.install_steps(slurm.find_slurm()), print)
    (drop_in,) = units.drop_in_folder(units.RECORDER).iterdir()
    assert f'"PATH={squeue.parent}:' in drop_in.read_text()
    assert '"SLURM_CONF=/opt/slurm/etc/slurm.conf"' in drop_in.read_text()
    check = shutil.which("slurm-health-check", path=system_path(str(program.program_path().parent)))
    assert str(squeue.parent) in Path(check).read_text()
