"""Stops a process of this machine, or its whole job. `gpumon top` asks first."""

import signal
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gpumon.jobs.identity import CONTAINER, POD, PROGRAM, SCHEDULER
from gpumon.model.errors import Failure
from gpumon.model.formats import first_few
from gpumon.model.points import printable
from gpumon.model.process_rows import ProcessRow
from gpumon.sampling.watchdog import Watchdog
from gpumon.sources.processes.job_members import launcher_of, own_lineage, with_descendants
from gpumon.sources.processes.lineage import ProcessInfo, read_lineage
from gpumon.sources.processes.signals import is_running, send_signal

END_SECONDS = 3.0  # how long `carry_out` waits for the processes to end
LOOKUP_SECONDS = 5.0
MAX_NAMED, MAX_SHOWN_LETTERS = 6, 200
_MANAGERS = {
    SCHEDULER: "The scheduler's job {id} may keep its GPUs, and may run on other hosts too."
    " To end all of it: scancel {id} (or qdel, or bkill).",
    CONTAINER: "Its container may go on, or start it again. To end that: docker stop {id}.",
    POD: "Kubernetes may start it again. To end it for good, use kubectl delete.",
}


class Target(NamedTuple):
    pid: int
    start_ticks: int
    command: str


class Stop(NamedTuple):
    """What a confirmation names. Only these very processes can get the signal."""

    question: str
    details: list[str]  # lines for below the question
    targets: list[Target]  # a launcher comes before its workers, so that it starts no new ones

    def carry_out(self, force: bool = False, seconds: float = END_SECONDS) -> str:
        """Sends SIGTERM, or SIGKILL with `force`, waits a little, and says what has happened."""
        signalled, refused = [], []
        for target in self.targets:
            try:
                _send(target, signal.SIGKILL if force else signal.SIGTERM)
                signalled.append(target)
                _send(target, signal.SIGCONT)  # a suspended process would not see SIGTERM
            except ProcessLookupError:
                continue
            except PermissionError:
                refused.append(target)
        deadline = time.monotonic() + seconds
        while (left := [t for t in signalled if is_running(t.pid, t.start_ticks)]) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.05)
        if refused:
            raise Failure(f"You may not stop {_named(refused)}. Ask its user, or use sudo.")
        if not signalled:
            return f"Nothing was sent, as this had already ended: {_named(self.targets)}."
        if not left:
            return f"Ended: {_named(self.targets)}."
        if force:
            return f"Still there after SIGKILL: {_named(left)}. It may be stuck in the driver."
        return f"Asked to stop, and still running: {_named(left)}. Wait, or force it."


def plan_stop(row: ProcessRow, rows: Sequence[ProcessRow], whole_job: bool) -> Stop:
    """Sends nothing. `rows` are all of the machine's. Raises Failure if nothing can be stopped."""
    if row.pid is None or row.start_ticks is None:
        raise Failure(_why_not(row))
    target = Target(row.pid, row.start_ticks, row.command or "unknown")
    try:
        _send(target, 0)
    except ProcessLookupError:
        raise Failure(f"Process {row.pid} has already ended.") from None
    except PermissionError:
        owner = row.user or "another user"
        raise Failure(f"Process {row.pid} belongs to {owner}. Ask them, or use sudo.") from None
    if not whole_job:
        targets, question = [target], f"Stop process {row.pid}"
        details = [_shortened(row.command_line)] if row.command_line else []
    else:
        targets = _job_targets(row, rows)
        question = f"Stop {_job_words(row)}"
        details = _listing(targets)
    pids = {each.pid for each in targets}
    gpus = ", ".join(dict.fromkeys(each.gpu for each in (*rows, row) if each.pid in pids))
    if manager := _MANAGERS.get(row.job_kind or ""):
        details.append(manager.format(id=row.job_id))
    if row.is_infrastructure:
        details.append("This is no job. It may be a desktop, or a service that others need.")
    return Stop(
        f"{question}{f' of {row.user}' if row.user else ''} on GPU {gpus}?", details, targets
    )


def _send(target: Target, number: int) -> None:
    try:
        send_signal(target.pid, target.start_ticks, number)
    except (ProcessLookupError, PermissionError):
        raise
    except (OSError, AttributeError) as error:  # Python lacks the call if built for an old Linux
        raise Failure(
            f"This system cannot signal a process safely ({error}). That needs Linux 5.1, and a"
            f" Python that was built for it. Use: kill {target.pid}"
        ) from None


def _why_not(row: ProcessRow) -> str:
    if row.processes == 0:
        return "This job has been given the GPU, but has no process on it. Ask its scheduler."
    if row.pid is None:
        return "Its processes are not known, as with --no_owners, so they cannot be stopped here."
    if row.user is None and row.command is None:
        return "This process cannot be seen from here, so it cannot be stopped from here."
    return f"Only a real process of this machine can be stopped. On {row.host}: gpumon top --local"


def _job_targets(row: ProcessRow, rows: Sequence[ProcessRow]) -> list[Target]:
    if row.job_id is None:
        raise Failure(f"The job of process {row.pid} is not known. Stop only the process.")
    found = Watchdog().run({"job": partial(_members, row, rows)}, LOOKUP_SECONDS).get("job")
    if found is None:
        raise Failure("The job's processes cannot be listed, as one is stuck. Stop single ones.")
    if isinstance(found, Exception):
        raise found
    if row.pid not in [each.pid for each in found]:
        raise Failure(f"Process {row.pid} has already ended.")
    return [Target(each.pid, each.start_ticks, printable(each.command)) for each in found]


def _members(row: ProcessRow, rows: Sequence[ProcessRow]) -> list[ProcessInfo]:
    """A run, a scheduler's job or a container can hold separate programs, such as notebooks."""
    job = [row, *(each for each in rows if _job(each) == _job(row))]
    gpu_pids = {each.pid for each in job if each.pid}
    launchers = {}
    for each in job if row.job_kind == PROGRAM else [row]:
        lineage = read_lineage(f"/proc/{each.pid}")
        if lineage and lineage[0].start_ticks == each.start_ticks:
            launcher = launcher_of(lineage, each.root_pid, gpu_pids)
            launchers[launcher.pid] = launcher
    own = own_lineage()
    if not own.isdisjoint(launchers):
        raise Failure("gpumon top itself runs in this job.")
    others = {each.pid for each in rows if each.pid and each.job_id and _job(each) != _job(row)}
    return with_descendants(launchers.values(), others)


def _job(row: ProcessRow) -> object:
    return row.job_kind, row.job_id, row.user


def _job_words(row: ProcessRow) -> str:
    job = f"job {row.job_id}" + (f" ({row.job_name})" if row.job_name else "")
    return f"this program in {job}" if row.job_kind in _MANAGERS else job


def _listing(targets: Sequence[Target]) -> list[str]:
    counts = Counter(target.command for target in targets)
    lines = [_named([t for t in targets if t.command == command]) for command in counts]
    if len(lines) > MAX_NAMED:
        lines[MAX_NAMED:] = [f"and {sum(list(counts.values())[MAX_NAMED:])} more"]
    return lines


def _named(targets: Sequence[Target]) -> str:
    """Returns such as `python train.py (PID 41, 42)`."""
    pids = first_few([str(target.pid) for target in targets], MAX_NAMED)
    commands = {target.command for target in targets}
    name = commands.pop() if len(commands) == 1 else f"{len(targets)} processes"
    return f"{name} (PID {pids})"


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_SHOWN_LETTERS else f"{text[:MAX_SHOWN_LETTERS]}…"
