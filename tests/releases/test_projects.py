"""A release's history keeps its rows by project, also after a newer daemon has written on it."""

import contextlib
import csv
import json
import os
import sqlite3
from pathlib import Path

from gpumon.model.catalogue import GROUP_TAG, PROJECT_TAG
from tests.history import stored
from tests.releases import lab
from tests.releases.answers import ask, differences
from tests.releases.staging import DAY_NS, HOST, Clock, Script
from tests.standin import Process
from tests.support import wait_for

NEXT_DAY = ("--since=2026-06-02T00:00Z", "--until=2026-06-03T00:00Z")


def rename_the_rack_tag():
    """Gives the history that the release would have written with `--tag project=r7`."""
    with contextlib.closing(sqlite3.connect("lab/history.sqlite")) as database, database:
        database.execute("""UPDATE series SET tags = replace(tags, '"rack"', '"project"')""")


def record_a_slurm_job(gpumon, driver, monkeypatch, now_ns):
    Clock(gpumon, now_ns + DAY_NS)
    lab.install(driver)
    Path("squeue").write_text("#!/bin/sh\necho '9|9|optics|vision|name'\n")
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    with Script("later").running("9", "SLURM_JOB_ID") as job:
        driver.gpus[0].set_processes([Process(job.pid)])
        daemon = gpumon.start(HOST, lab.STATE, "--tag=project=r7", "--flush_interval=0.2")
        wait_for(
            lambda: any(
                row.get(PROJECT_TAG) == "optics" and row.get("held_seconds")
                for row in stored("process", "lab")
            )
        )
        daemon.stop()
    Clock(gpumon, now_ns + 3 * DAY_NS)


def hours_by(gpumon, by, period):
    rows = ask(gpumon, ("report", lab.STATE, *period, f"--by={by}", "--json"))["rows"]
    return {row[by]: row["gpu_hours"] for row in rows if row["kind"] == "held"}


def test_its_tag_keeps_its_rows_and_new_data_has_the_account(said, gpumon, driver, monkeypatch):
    rename_the_rack_tag()
    answers = json.loads(json.dumps(said["answers"]).replace("rack", "project"))
    ((words, answer),) = (each for each in answers if each[0][-2:] == ["--by=project", "--json"])
    assert answer["rows"][0]["unheld_gpu_hours"] > 0
    assert "physics" in hours_by(gpumon, "account", lab.PERIOD)
    assert list(differences(answer["rows"], ask(gpumon, words)["rows"])) == []

    record_a_slurm_job(gpumon, driver, monkeypatch, said["now_ns"])
    assert list(differences(answer["rows"], ask(gpumon, words)["rows"])) == []
    assert "optics" in hours_by(gpumon, "project", NEXT_DAY)
    assert ask(gpumon, ("job", "9", lab.STATE, "--json"))["project"] == "optics"
    assert ask(gpumon, ("job", lab.ENDED_JOB, lab.STATE, "--json"))["project"] == "r7"
    assert "lab" in {row.get(GROUP_TAG) for row in stored("job_part", "lab")}


def test_without_such_a_tag_its_accounts_are_projects(said, gpumon):
    Path("projects.csv").write_text("user,project\nvision,atlas\n")
    by_account = hours_by(gpumon, "account", lab.PERIOD)
    assert hours_by(gpumon, "project", lab.PERIOD) == by_account
    filed = hours_by(gpumon, "project", (*lab.PERIOD, "--projects=projects.csv"))
    assert filed["physics"] == by_account["physics"]
    assert filed["atlas"] > 0
    jobs = gpumon("jobs", lab.STATE, *lab.PERIOD, "--projects=projects.csv", "--csv").stdout
    assert {"physics", "atlas"} <= {job["project"] for job in csv.DictReader(jobs.splitlines())}
