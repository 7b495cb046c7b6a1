"""gpumon report --notify."""

import time
from collections.abc import Callable

from gpumon.accounting.prices import prices_of
from gpumon.accounting.projects import read_projects
from gpumon.alerts.delivery import send_now
from gpumon.alerts.messages import as_simulated
from gpumon.alerts.receivers import open_receivers
from gpumon.cli.output import print_text
from gpumon.commands.store import ask
from gpumon.config.periods import parse_whole_period
from gpumon.config.settings import Settings
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import Period
from gpumon.queries.digest import Digest, period_before, read_digest
from gpumon.queries.report import Report
from gpumon.storage.reader import Reader
from gpumon.views.digest import digest_message


def send_digest(
    settings: Settings,
    period: Period,
    period_name: str | None,
    read_report: Callable[[Reader], Report],
) -> None:
    """Sends the report to the receivers, and prints the text. `period_name` is that of --period."""
    receivers = open_receivers(settings.notify)
    for each in (each for each in receivers if each.is_per_user):
        raise UsageError(f"{each.name} has {{user}} in its URL, but a digest is for no one user.")
    named = parse_whole_period(period_name, time.time_ns()) if period_name else None

    def read(reader: Reader) -> Digest:
        billing = (prices_of(settings), read_projects(settings.projects))
        return read_digest(reader, read_report(reader), period, named, *billing)

    both = Period(period_before(period, named).start_ns, period.end_ns)
    digest, simulated_note = ask(settings, both, read)
    message = digest_message(digest, settings.pages_url)
    message = as_simulated(message) if simulated_note else message
    problems = send_now(receivers, message)
    print_text([f"{message.title}\n\n{message.body}\n"])
    if problems:
        others = " The other receivers have it." * (len(problems) < len(receivers))
        raise Failure(f"The digest was not delivered. {' '.join(problems.values())}{others}")
