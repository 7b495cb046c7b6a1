"""A morning on one machine, which ends when its daemon is killed. Only `record` plays it.

It leaves the state folder `lab`, the daemon's health status file in `status`, and in `lab.json`
what the release said of them.
"""

import contextlib
import json
import shutil
from pathlib import Path

from tests.history import events, stored
from tests.receivers import Webhook
from tests.releases.answers import ask, ask_server
from tests.releases.staging import HOST, HOUR, SECOND, TODAY_NS, Clock, Script
from tests.standin import Process
from tests.support import wait_for
from tests.web.client import serve

NINE_NS = TODAY_NS - SECOND + 9 * HOUR  # the hour from 9:00 has complete sums
TEN_NS = NINE_NS + HOUR  # the sums of this hour are left behind
BOOT_ID = "00000000-0000-4000-8000-000000000001"
WORKING, DEGRADED, FAULTY, CURED, SLICED = range(5)  # the GPUs, by their state at the end
ENDED_JOB, OPEN_JOB = "4710", "4711"
REPAIR_PENDING = 144  # a field of NVML
JUDGED_SECONDS = 30  # long enough for a verdict

STATE, RACK = "--state_dir=lab", "--tag=rack=r7"
DAEMON = (HOST, STATE, RACK, "--polling_interval=2.5", "--flush_interval=0.2")
PRICES = ("--price=0.3", "--gpu_hour_price=H100=2.5,other=1")
CARBON = ("--co2_grams_per_kwh=400", "--pue=1.2")
SINCE, UNTIL = "2026-06-01T08:00Z", "2026-06-01T11:00Z"
PERIOD = (f"--since={SINCE}", f"--until={UNTIL}")
WHOLE_HOUR = ("--since=2026-06-01T09:00Z", "--until=2026-06-01T10:00Z")
GROUPINGS = ("user", "job", "gpu", "host", "account", "group", "rack")
SUMS = ("gpu_sums", "process_sums", "user_sums", "sums")
MEASUREMENTS = ("gpu", "mig", "process", "host", "event", "agent", "job", *SUMS)


def install(driver):
    driver.install("h100", "h100", "h100", "h100", "h100_mig")
    (driver.machine.root / "proc/sys/kernel/random/boot_id").write_text(f"{BOOT_ID}\n")


def record(gpumon, driver):
    install(driver)
    clock = Clock(gpumon, NINE_NS - 7 * SECOND)
    with contextlib.closing(Webhook()) as hook:
        daemon = gpumon.start(*DAEMON, "--notify", hook.url)
        wait_for(lambda: _newest_ns() > NINE_NS)
        runs = _run_jobs_to_their_end(gpumon, driver)
        with _open_jobs(driver, clock):
            waiting = _cause_faults(driver, hook)
            wait_for(_has_saved_the_open_hour, 2 * JUDGED_SECONDS)
            wait_for(lambda: stored("job", "lab")[-1]["duration_seconds"] > 20)
            health = ask(gpumon, ("health", "--json"))
            daemon.kill()
    shutil.copytree(driver.machine.root / "run/gpumon", "status")
    now_ns = _newest_ns() + SECOND
    clock.set(now_ns, is_running=False)
    ids = [job["id"] for job in ask(gpumon, ("jobs", STATE, *PERIOD, "--json"))["jobs"]]
    server = serve(gpumon, STATE, *PRICES, *CARBON)
    said = {
        "now_ns": now_ns,
        "runs": runs,
        "health": {key: value for key, value in health.items() if key not in ("time", "host")},
        "receiver": hook.url,
        "waiting": waiting,
        "answers": [[words, ask(gpumon, words)] for words in _questions(ids)],
        "routes": [[route, ask_server(server.port, route)] for route in _routes()],
    }
    server.stop()
    _newest_ns()  # the last connection that closes moves SQLite's log into the file
    Path("lab.json").write_text(json.dumps(said))


def _newest_ns():
    return max((row["time_ns"] for row in stored("gpu", "lab")), default=0)


def _run_jobs_to_their_end(gpumon, driver):
    """Returns the JSON of three runs: one with no finding, one with findings and a short one."""
    scripts = {"sound": Script("sound"), "failing": Script("failing", 3), "short": Script("short")}
    driver.gpus[DEGRADED].set(utilization=20)
    driver.gpus[CURED].set(utilization=0, memory_utilization=0, encoder=0, decoder=0)
    driver.gpus[CURED].set_field(REPAIR_PENDING, 1)
    runs = {}
    for (name, script), gpu in zip(scripts.items(), driver.gpus, strict=False):
        options = (HOST, STATE, RACK, *PRICES, f"--name={name}", f"--json={name}.json")
        runs[name] = gpumon.start("run", *options, *script.command)
        gpu.set_processes([Process(script.pid, 20 * 2**30, gpu.utilization)])
    with Script("notebook").running(ENDED_JOB) as idle:
        driver.gpus[CURED].set_processes([Process(idle.pid)])
        wait_for(lambda: len(events("job_start", "lab")) == 4)
        started_ns = _newest_ns()
        scripts["short"].end()
        runs["short"].wait()
        driver.gpus[FAULTY].set_processes([])
        driver.gpus[DEGRADED].xid(31)
        wait_for(lambda: _newest_ns() > started_ns + JUDGED_SECONDS * SECOND, 2 * JUDGED_SECONDS)
        for script in scripts.values():
            script.end()
        assert [run.wait() for run in runs.values()] == [0, 3, 0]
        for gpu in driver.gpus:
            gpu.set_processes([])
    driver.gpus[CURED].set_field(REPAIR_PENDING, 0)
    wait_for(lambda: len(events("job_end", "lab")) == 4)
    return [json.loads(Path(f"{name}.json").read_text()) for name in scripts]


@contextlib.contextmanager
def _open_jobs(driver, clock):
    """The clock jumps to the end of the hour, as after a suspend. Then two jobs start."""
    clock.set(TEN_NS - 4 * SECOND)
    wait_for(lambda: _newest_ns() > TEN_NS)
    with Script("train").running(OPEN_JOB) as job, Script("infer").running() as program:
        driver.gpus[WORKING].set_processes([Process(job.pid, utilization=87)])
        driver.gpus[SLICED].set_processes([Process(program.pid, instance=0)])
        yield


def _cause_faults(driver, hook):
    """The receiver takes the message of one fault. Returns that of another, which it refuses."""

    def waiting():
        (saved,) = Path("lab/alerts-v2").glob("*.json")
        (receiver,) = json.loads(saved.read_text())["receivers"].values()
        return receiver["waiting"]

    driver.gpus[FAULTY].xid(120)
    wait_for(lambda: any(message["type"] == "failure" for message in hook.messages))
    wait_for(lambda: any("Ended" in title for title in hook.titles) and not waiting())
    hook.status = 503
    driver.gpus[DEGRADED].xid(63)
    (message,) = wait_for(waiting)
    return message["text"]


def _has_saved_the_open_hour():
    (saved,) = Path("lab/sums-v2").glob("*.json")
    points = json.loads(saved.read_text())
    return any(name == "process_sums" and time_ns >= TEN_NS for name, _, _, time_ns in points)


def _questions(ids):
    for by in GROUPINGS:
        for form in ("--json", "--csv"):
            yield ("report", STATE, *PERIOD, *PRICES, *CARBON, f"--by={by}", form)
    for by in ("user", "job", "gpu"):
        yield ("report", STATE, *WHOLE_HOUR, *PRICES, f"--by={by}", "--json")
    yield ("jobs", STATE, *PERIOD, *PRICES, "--json")
    for job_id in ids:
        yield ("job", job_id, STATE, *PRICES, "--json")
    yield ("job", ENDED_JOB, OPEN_JOB, STATE, *PRICES, "--json")
    yield ("health", HOST, STATE, "--json")
    yield ("health", str(FAULTY), HOST, STATE, "--json")
    for name in MEASUREMENTS:
        yield ("export", STATE, *PERIOD, f"--measurement={name}")


def _routes():
    period = f"since={SINCE}&until={UNTIL}"
    filters = f"user=vision&job={OPEN_JOB}&gpus={WORKING}&hostname=node1&where=rack%3Dr7"
    yield "/api/v1/top"
    yield f"/api/v1/top?hostname=node1&gpus={SLICED}"
    yield f"/api/v1/health?gpus={DEGRADED},{FAULTY}"
    yield f"/api/v1/health?hostname=node1&gpu={FAULTY}"
    yield f"/api/v1/report?{period}"
    yield f"/api/v1/report?{period}&{filters}&by=job"
    yield f"/api/v1/jobs?{period}&{filters}"
    for key in ("start", "duration", "hours", "idle", "use", "energy", "cost"):
        yield f"/api/v1/jobs?{period}&sort={key}"
    yield f"/api/v1/job/{ENDED_JOB}"
    yield f"/api/v1/job/{ENDED_JOB}?other={OPEN_JOB}"
    yield f"/usage.csv?{period}&by=account"
    yield "/api/v1/job/1"  # no such job
    yield "/api/v1/top?colour=red"  # no such parameter
