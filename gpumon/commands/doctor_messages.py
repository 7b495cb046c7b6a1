"""The checks of `gpumon doctor` that are about messages: the receivers, and what they refused."""

import contextlib
import time
from collections.abc import Iterator

from gpumon.alerts.delivery import send_now
from gpumon.alerts.messages import trial_message
from gpumon.alerts.outbox import GIVE_UP_HOURS
from gpumon.alerts.receivers import open_receivers
from gpumon.alerts.reports import DeliveryReport, read_reports
from gpumon.config.settings import Settings
from gpumon.config.shared import system_path
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import UsageError
from gpumon.model.formats import counted
from gpumon.model.periods import DAY, TimeForm, local_time
from gpumon.storage.choice import service_folder

_PAGES_FOLDER = "/var/lib/gpumon-serve"  # of the unit that gpumon setup --server installs
_SENDERS = {
    "daemon": "The daemon",
    "serve": "gpumon serve",
    "reports": "The sender of budgets and digests",
}
_REMEDY = "Check that it is up, and each address in its URL."


def has_messages(settings: Settings) -> bool:
    """Returns whether there is anything to check. The service's receivers may be its secret."""
    return bool(settings.notify or _reports(settings))


def check_messages(settings: Settings, sends_test: bool) -> Iterator[Check]:
    if settings.notify:
        yield from _check_receivers(settings, sends_test)
    for report in _reports(settings):
        yield from _check_report(report, time.time_ns())


def _check_receivers(settings: Settings, sends_test: bool) -> Iterator[Check]:
    try:
        with settings.naming_origin("notify"):
            receivers = open_receivers(settings.notify)
    except UsageError as error:
        yield Check(PROBLEM, str(error))
        return
    problems = send_now(receivers, trial_message(settings)) if sends_test else {}
    success = "took a test message" if sends_test else "has a valid URL; --send_test tries it"
    for each in receivers:
        if each in problems:
            yield Check(PROBLEM, problems[each])
        else:
            yield Check(OK, f"{each.name} {success}")


def _reports(settings: Settings) -> list[DeliveryReport]:
    folders = {service_folder(settings), system_path(_PAGES_FOLDER)}
    with contextlib.suppress(UsageError):  # no home folder
        folders.add(settings.state_folder)
    return [report for folder in sorted(filter(None, folders)) for report in read_reports(folder)]


def _check_report(report: DeliveryReport, now_ns: int) -> Iterator[Check]:
    sender = _SENDERS.get(report.sender, report.sender)
    if report.failed:
        waiting = f"{sender} has {counted(report.failed, 'message')} that {report.receiver}"
        if now_ns < report.tried_until_ns:
            tried = f"Each is tried for {GIVE_UP_HOURS} hours."
            yield Check(PROBLEM, f"{waiting} has not accepted. {tried} {_REMEDY}")
        else:
            yield Check(NOTE, f"{waiting} has not accepted, and tries again when it next starts")
    if report.given_up:
        last = local_time(report.last_given_up_ns, TimeForm.DATE_MINUTE_ZONE)
        text = (
            f"{sender} has given up {counted(report.given_up, 'message')} for {report.receiver},"
            f" the last at {last}"
        )
        is_recent = now_ns - report.last_given_up_ns < DAY
        yield Check(PROBLEM, f"{text}. {_REMEDY}") if is_recent else Check(NOTE, text)
    if not report.failed and not report.given_up:
        yield Check(OK, f"{sender} has no undelivered message for {report.receiver}")
