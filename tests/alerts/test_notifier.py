"""A notifier in this process: its report to doctor, its state, and its descriptors and threads."""

import gc
import stat
import threading
import time

import psutil
import pytest

from gpumon.alerts import outbox
from gpumon.alerts.reports import read_reports
from gpumon.commands.doctor_messages import check_messages, has_messages
from gpumon.config.settings import SERVICE_FOLDER, load_settings
from gpumon.config.shared import system_path
from gpumon.model.checks import NOTE, OK, PROBLEM
from gpumon.model.periods import DAY
from tests.alerts.lab import Host, saved_state, waiting
from tests.receivers import SECRET
from tests.stores import Store
from tests.support import wait_for


@pytest.fixture(params=["daemon", "serve"])
def host(request, hurried, folder):
    host = Host(request.param, Store(folder))
    yield host
    host.stop()


@pytest.fixture
def folder():
    """The state folder of the machine's service."""
    return system_path(SERVICE_FOLDER)


def levels():
    """Returns what doctor finds for a user who does not know the service's receivers."""
    return [check.level for check in check_messages(load_settings(), False)]


def test_doctor_shows_a_message_that_waits_until_it_is_delivered(host, hook, folder):
    assert not has_messages(load_settings())
    hook.status = 503
    host.start([hook.url])
    wait_for(lambda: levels() == [OK])
    assert has_messages(load_settings())
    host.sample([host.change(0, 2)])
    wait_for(lambda: levels() == [PROBLEM])
    (report,) = read_reports(folder)
    assert (report.sender, report.failed, report.given_up) == (host.sender, 1, 0)
    hook.status = 200
    assert wait_for(lambda: levels() == [OK])


def test_doctor_shows_what_was_given_up_also_after_a_restart(host, hook, folder, monkeypatch):
    monkeypatch.setattr(outbox, "GIVE_UP_HOURS", 0)
    hook.status = 503
    for index in range(2):
        host.start([hook.url])
        host.sample([host.change(index, 2)])
        wait_for(lambda index=index: [r.given_up for r in read_reports(folder)] == [index + 1])
        host.stop()
    assert waiting(folder) == []
    assert levels() == [PROBLEM]
    later_ns = time.time_ns() + DAY
    monkeypatch.setattr(time, "time_ns", lambda: later_ns)
    assert levels() == [NOTE]


def test_every_user_can_read_the_report_but_not_the_messages(host, hook, folder):
    hook.status = 503
    host.start([hook.url])
    host.sample([host.change(0, 2)])
    wait_for(lambda: hook.tries)
    host.stop()
    files = list((folder / "alerts-v2").iterdir())
    (public,) = [path for path in files if path.stat().st_mode & stat.S_IROTH]
    assert public.suffix == ".report"
    assert public.parent.stat().st_mode & stat.S_IXOTH
    assert "node1" not in public.read_text()
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


def test_two_changed_urls_each_get_only_what_their_own_lacked(host, hook, mail, folder):
    hook.status = 503
    host.start([hook.url, mail.url("admin@example.org")])
    host.sample([host.change(0, 2)])
    wait_for(lambda: mail.mails)
    host.stop()
    hook.status = 200
    host.start([f"{hook.url}-new", mail.url("admin@example.org&name=new")])
    wait_for(lambda: waiting(folder) == [])
    assert (len(hook.messages), len(mail.mails)) == (1, 1)


def test_a_damaged_state_file_loses_no_lasting_fault(host, hook, folder):
    host.start([hook.url])
    wait_for(lambda: saved_state(folder))
    host.stop()
    next(folder.glob("alerts-v2/*.json")).write_text('{"version": 2, "firing": [1]}')
    host.change(0, 2)
    host.sample()
    host.start([hook.url])
    assert len(wait_for(lambda: hook.messages)) == 1


def test_failing_sends_and_restarts_leave_no_descriptor_or_thread(host, hook, mail):
    hook.status, mail.unknown = 503, {"gone@example.org"}

    def run_and_count(index):
        host.start([hook.url, mail.url("gone@example.org")])
        host.sample([host.change(index, 2)])
        tries, refused = hook.tries, len(mail.refused)
        wait_for(lambda: hook.tries > tries + 5 and len(mail.refused) > refused + 5)
        host.stop()
        return counts()

    def counts():
        gc.collect()
        return psutil.Process().num_fds(), threading.active_count()

    descriptors, threads = run_and_count(0)
    for index in range(1, 5):
        run_and_count(index)
    assert wait_for(lambda: counts()[0] <= descriptors)
    assert wait_for(lambda: counts()[1] <= threads)
