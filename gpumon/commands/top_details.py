"""Reads what `gpumon top` shows on Enter: a job's verdict and cost, and a GPU's faults."""

import contextlib
import time
from collections.abc import Iterator

from gpumon.accounting.prices import prices_or_problem
from gpumon.config.settings import Settings
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import HOUR, MINUTE, SECOND, Period
from gpumon.model.process_rows import ProcessRow
from gpumon.queries.board import NO_HISTORY, BoardReport, full_board_report
from gpumon.queries.fleet import GpuNow, HostNow, read_fleet
from gpumon.queries.job import read_job
from gpumon.queries.job_lookup import NoSuchJob
from gpumon.storage.choice import FLEET_QUERY_SECONDS, open_reader
from gpumon.storage.reader import Reader
from gpumon.views import top_details as view
from gpumon.views.section import Section

DEMO_NS = 5 * MINUTE  # a longer simulation would keep the user waiting
_NO_DAEMON = (
    "No daemon records this machine into the store that you read. If one writes to a server, name"
    " that with --host. Else start one with gpumon, or for good with gpumon setup. Or start the"
    " next job with gpumon run."
)
_NOT_YET = (
    "The daemon has not stored this job yet. Try again in a moment, or see gpumon jobs. With"
    " --no_owners it stores no jobs."
)
_UNKNOWN_JOB = "Its job is not known: owners are hidden, or the process cannot be seen."


def read_details(
    settings: Settings, host: HostNow, gpu: GpuNow, row: ProcessRow | None = None
) -> list[Section]:
    """Tells about a GPU, and first about one of its rows. It waits for the store.

    If the store fails, the sections say so. No text has a control character.
    """
    now_ns = time.time_ns()
    sections = [view.process_section(row, now_ns / SECOND)] if row else []
    board = BoardReport(host.name, gpu, host.seen_ns, gpu.health, notes=host.notes)
    job: list[Section] = []
    try:
        with _opened_reader(settings, now_ns) as reader:
            if row and not row.is_infrastructure:
                job = _job_sections(reader, row, now_ns, settings)
            board = full_board_report(reader, board, gpu.tags.get("uuid", ""), now_ns)
    except (Failure, UsageError) as error:
        board = board.with_note(f"{NO_HISTORY}. {error}")
        if row and not row.is_infrastructure:
            job = job or [view.no_job_section(str(error))]
    return [view.printable_section(each) for each in (*sections, *job, view.gpu_section(board))]


@contextlib.contextmanager
def _opened_reader(settings: Settings, now_ns: int) -> Iterator[Reader]:
    period = Period(now_ns - HOUR, now_ns)
    with contextlib.closing(open_reader(settings, None, FLEET_QUERY_SECONDS, period)) as reader:
        if not settings.demo or reader.extent(period):
            yield reader
            return
    from gpumon.demo.simulation import simulated_reader

    with simulated_reader(settings.labels, Period(now_ns - DEMO_NS, now_ns)) as simulation:
        simulation.remark = "SIMULATED just now, and only for the last minutes."
        yield simulation


def _job_sections(
    reader: Reader, row: ProcessRow, now_ns: int, settings: Settings
) -> list[Section]:
    if not row.job_id:
        return [view.no_job_section(_UNKNOWN_JOB)]
    with contextlib.suppress(NoSuchJob):
        summary = read_job(reader, row.job_id, now_ns, prices_or_problem(settings))
        run = summary.run
        end_seconds = run.start_ns / SECOND + run.duration_seconds
        # An earlier job may have had the same ID.
        if run.user == row.user and (run.is_running or end_seconds >= (row.started_seconds or 0)):
            summary.verdict.notes.extend(filter(None, [reader.remark]))
            return view.job_sections(summary)
    hosts = read_fleet(reader.where({"host": [row.host]}), now_ns, HOUR)
    is_recorded = any(host.fields for host in hosts)
    return [view.no_job_section(reader.remark or (_NOT_YET if is_recorded else _NO_DAEMON))]
