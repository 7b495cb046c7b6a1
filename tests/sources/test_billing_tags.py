"""A holder's tags have its user's group, and a project that the user cannot have forged."""

import grp
import os
import pwd
import threading

import pytest

from gpumon.accounting.holders import by_owner
from gpumon.model.catalogue import GROUP_TAG, NO_SCHEDULER_PROJECT, PID, PROJECT_TAG
from gpumon.model.points import Point
from gpumon.sources.processes import groups
from gpumon.sources.processes.owners import Owners
from tests.sources.test_owners import GPU_0, resolve
from tests.support import wait_for
from tests.ticks import tick_at

ME = pwd.getpwuid(os.getuid())
MY_GROUP = grp.getgrgid(ME.pw_gid).gr_name
NO_PROJECT = {PROJECT_TAG: NO_SCHEDULER_PROJECT}
IN_JOB = "0::/system.slice/slurmstepd.scope/job_9/step_0"
IN_OWN_SERVICE = "0::/user.slice/user-7.slice/user@7.service/slurmstepd.scope/job_9"


@pytest.mark.parametrize(
    ("cgroup", "jobs_user", "project"),
    [
        (IN_JOB, ME.pw_name, "physics"),
        (IN_JOB, "vision", "physics"),  # as after sudo
        ("0::/", ME.pw_name, "physics"),
        ("0::/", "vision", NO_SCHEDULER_PROJECT),
        (IN_OWN_SERVICE, "vision", NO_SCHEDULER_PROJECT),
    ],
)
def test_slurms_account_is_the_project_of_the_jobs_own_processes(
    proc, tmp_path, cgroup, jobs_user, project
):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho '9|9|physics|{jobs_user}|name'\n")
    (tmp_path / "squeue").chmod(0o755)
    folder = proc.add(50, uid=ME.pw_uid, cgroup=cgroup)
    (folder / "environ").write_text("SLURM_JOB_ID=9\0SLURM_JOB_ACCOUNT=forged\0")
    owners = Owners(proc.root)
    assert wait_for(lambda: resolve(owners, 50)[0].get(PROJECT_TAG)) == project


@pytest.mark.parametrize(
    "variables",
    ["SLURM_JOB_ID=9\0SLURM_JOB_ACCOUNT=forged\0", "PBS_JOBID=9\0PBS_ACCOUNT=forged\0user=x\0"],
)
def test_an_account_from_the_environment_is_no_project(proc, variables):
    (proc.add(50, cgroup=IN_JOB) / "environ").write_text(variables)
    tags, _ = resolve(Owners(proc.root), 50)
    assert (tags["job_account"], tags[PROJECT_TAG]) == ("forged", NO_SCHEDULER_PROJECT)


def test_only_a_known_user_has_a_group_and_no_owners_stores_none(proc):
    proc.add(50, uid=ME.pw_uid)
    proc.add(51)
    owners = Owners(proc.root)
    assert wait_for(lambda: resolve(owners, 50)[0].get(GROUP_TAG)) == MY_GROUP
    assert resolve(owners, 51)[0] == {"user": "61234", "command": "job", **NO_PROJECT}
    points = owners.resolve([Point(PID, GPU_0, {"pid": 50}, 0)], {GPU_0}, tick_at(0))
    (hidden,) = by_owner(points, anonymous=True)
    assert dict(hidden.tags).keys() == {"gpu", "user", "command"}


def test_a_slow_directory_delays_only_the_group(proc, monkeypatch):
    may_answer = threading.Event()
    monkeypatch.setattr(groups, "primary_group", lambda _: may_answer.wait() and "optics")
    proc.add(50, uid=ME.pw_uid)
    owners = Owners(proc.root)
    assert resolve(owners, 50)[0] == {"user": ME.pw_name, "command": "job", **NO_PROJECT}
    may_answer.set()
    assert wait_for(lambda: resolve(owners, 50)[0].get(GROUP_TAG)) == "optics"


def test_a_later_process_has_the_users_new_group(proc, monkeypatch):
    monkeypatch.setattr(groups, "MAX_AGE_SECONDS", 0.2)
    owners = Owners(proc.root)
    for pid, group in ((50, "optics"), (51, "lasers")):
        monkeypatch.setattr(groups, "primary_group", lambda _, group=group: group)
        proc.add(pid, uid=ME.pw_uid)
        wait_for(lambda group=group: owners._groups.look_up(ME.pw_name)[0] == group)
        assert resolve(owners, pid)[0][GROUP_TAG] == group
