"""What the head of a lab asks of a month: bills, causes, demand, budgets and the digest.

    python -m benchmarks.lab_month [--folder FOLDER] [--hosts N] [--rounds N]

No peer answers these questions. So each time is also given as a multiple of the time of a plain
report, which `fleet_month` measures beside release 0.2.
"""

import argparse
import contextlib
import os
import tempfile
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks import month_data
from benchmarks.fleet_month import ROUNDS, in_child, loaded_start, measure, server_in
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.storage.sqlite.writer import HistoryWriter
from tests.receivers import Webhook
from tests.support import ROOT

# The price changes in the middle of the month, and each project has a budget.
FILES = {
    "prices": "from,model,gpu_hour_price,kwh_price\n{code}-01,H100,2.5,0.3\n{code}-16,H100,2.2,\n",
    "projects": "user,project\nuser1,teaching\n",
    "budgets": "project,money,period\n"
    + "".join(f"project{number},50000,{{code}}\n" for number in range(month_data.PROJECTS)),
}
QUESTIONS = {
    "plain, with causes": "--json",
    "bill": "--csv --by=project,user --every=week --prices={prices} --projects={projects}",
    "causes by project": "--json --by=cause,project --prices={prices}",
    "demand": "--json --demand",
    "budgets": "--json --only_budgets --budgets={budgets} --prices={prices}",
    "digest of the month": "--notify={webhook} --budgets={budgets} --prices={prices}",
    # The month before is empty, so only this digest has an earlier period to read.
    "digest of a week": "--notify={webhook} --budgets={budgets} --prices={prices} --period={week}",
}


def bills():
    """Bills, causes, demand, budgets and the digest over a month of 8 GPUs."""
    with tempfile.TemporaryDirectory() as name:
        month = month_data.newest_month()
        in_child(fill_history, Path(name), month.period.start_ns)
        print("  From the local history:")
        ask_all(month, [f"--state_dir={name}"], None, ROUNDS)
    print("  From InfluxDB:")
    fleet_bills(hosts=1)


def fleet_bills(kept_folder=None, hosts=month_data.HOSTS, rounds=ROUNDS):
    """The same over a month of 1,024 GPUs and 100,000 jobs in InfluxDB."""
    with (
        tempfile.TemporaryDirectory() as name,
        server_in(kept_folder or Path(name, "server"), False) as server,
    ):
        month = CalendarPeriod.containing("month", local_day(loaded_start(server, hosts)))
        login = [f"--host={server.url}", "--username=admin", "--password=pw"]
        ask_all(month, [*login, f"--state_dir={name}"], server, rounds)
        server.stop()


def fill_history(folder, start_ns):
    history = HistoryWriter(folder, month_data.labels_of(0), 10**15)
    history.store(list(month_data.stored_points(month_data.daemon_lives(0, start_ns))))
    history.close(0)


def ask_all(month, store, server, rounds):
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Webhook()) as webhook:
        values = {kind: Path(name, f"{kind}.csv") for kind in FILES}
        for kind, path in values.items():
            path.write_text(FILES[kind].format(code=month.code))
        week = CalendarPeriod.containing("week", month.first_day + timedelta(20))
        values |= {"webhook": webhook.url, "week": week.code}
        common = ["report", f"--period={month.code}", f"--env_file={os.devnull}", *store]
        plain_seconds = None
        for title, options in QUESTIONS.items():
            words = [word.format(**values) for word in options.split()]
            runs = [measure(ROOT, common + words, server, Path(name, "out")) for _ in range(rounds)]
            seconds, own_cpu, server_cpu, mib = map(median, zip(*runs, strict=True))
            plain_seconds = plain_seconds or seconds
            print(
                f"    {title:20}{seconds:5.2f} s, {seconds / plain_seconds:.1f} times the plain"
                f" report's; {mib:3.0f} MiB; CPU {own_cpu:.2f} s,"
                f" and {server_cpu:.2f} s in the server",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="keep the data here, and use it again")
    parser.add_argument("--hosts", type=int, default=month_data.HOSTS, help="each has 8 GPUs")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="runs of each command")
    given = parser.parse_args()
    fleet_bills(given.folder, given.hosts, given.rounds)
