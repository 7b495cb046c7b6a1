"""The budgets' messages and the weekly digest, through the real child process and receivers."""

import contextlib
import json
import time
from types import SimpleNamespace

import pytest

from gpumon.alerts import notices as sending
from gpumon.alerts.saved_state import parse_state
from gpumon.config.settings import load_settings
from gpumon.daemon import notices
from gpumon.daemon.notice_search import search
from gpumon.model.periods import HOUR
from tests.budgets.lab import days_of_use, midnight
from tests.stores import Store, held_hour
from tests.support import free_port, wait_for

pytestmark = pytest.mark.usefixtures("hurried")
WEEK_23, WEEK_24 = (f"gpumon: GPU use in week {number} of 2026" for number in (23, 24))
WARNING, USED_UP = (f"gpumon: Budget {each}: user vision" for each in ("80% used", "used up"))


class Lab:
    """vision uses 24 GPU-hours on each day of June. `now_ns` is the senders' clock."""

    def __init__(self, folder, monkeypatch):
        self.store, self.file = Store(folder / "state"), folder / "budgets.csv"
        self.store.write(days_of_use(1, 21))
        self.now_ns, self._checks = midnight(1), 0
        monkeypatch.setattr(
            sending, "time", SimpleNamespace(time_ns=self._now, monotonic=time.monotonic)
        )
        for name in ("FIRST_PAUSE_SECONDS", "MAX_PAUSE_SECONDS"):
            monkeypatch.setattr(notices, name, 0.02)

    def _now(self):
        self._checks += 1
        return self.now_ns

    def set_budget(self, hours):
        (draft := self.file.with_suffix(".new")).write_text(
            f"user,hours,every\nvision,{hours},week"
        )
        draft.replace(self.file)

    def running(self, url, is_daemon=False, **options):
        settings = load_settings(self.store.options | {"notify": url} | options)
        return contextlib.closing(notices.Notices(settings, is_daemon))

    def check_at(self, day, hour=0):
        """Returns once a whole check has run at that time."""
        self.now_ns, checks = midnight(day) + hour * HOUR, self._checks
        wait_for(lambda: self._checks >= checks + 2)

    def waiting(self):
        (path,) = self.store.options["state_dir"].glob("alerts-v2/*.json")
        return [
            w
            for o in parse_state(json.loads(path.read_text())).outboxes.values()
            for w in o.waiting
        ]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def test_each_mark_gives_one_message_in_each_period(lab, hook):
    lab.set_budget(100)
    with lab.running(hook.url, budgets=lab.file):
        lab.check_at(4, 7)
        assert hook.titles == []
        lab.check_at(4, 8)
        wait_for(lambda: hook.titles)
    with lab.running(hook.url, budgets=lab.file):
        lab.check_at(5, 3)
        lab.check_at(5, 4)
        wait_for(lambda: len(hook.titles) == 2)
        lab.check_at(13)  # both marks of the next week have passed
        wait_for(lambda: len(hook.titles) == 3)
    assert hook.titles == [WARNING, USED_UP, USED_UP]
    assert hook.messages[0]["message"].splitlines()[:2] == [
        "The budget of user vision is 80% used. At the recent rate, it runs out on 5 June 2026.",
        "Used: 80.0 of 100.0 GPU-hours (80%), 20.0 left.",
    ]


def test_a_raised_budget_gives_its_messages_again(lab, hook):
    lab.set_budget(50)
    lab.now_ns = midnight(5)
    with lab.running(hook.url, budgets=lab.file):
        wait_for(lambda: hook.titles)
        lab.set_budget(110)
        wait_for(lambda: len(hook.titles) == 2)
        lab.check_at(6)
        wait_for(lambda: len(hook.titles) == 3)
    assert hook.titles == [USED_UP, WARNING, USED_UP]


def test_a_users_budget_goes_to_that_user_and_the_digest_does_not(lab, mail):
    lab.set_budget(5)
    lab.now_ns = midnight(9)
    urls = f"{mail.url('{user}@example.org')} {mail.url('head@example.org')}"
    with lab.running(urls, budgets=lab.file, weekly_digest=True):
        wait_for(lambda: len(mail.mails) == 3 and not lab.waiting())
    assert sorted((to, subject) for (to,), subject, _ in mail.mails) == [
        ("head@example.org", USED_UP),
        ("head@example.org", WEEK_23),
        ("vision@example.org", USED_UP),
    ]


def test_a_bad_file_is_reported_once_and_holds_up_no_digest(lab, hook, caplog):
    lab.set_budget("plenty")
    lab.now_ns = midnight(9)
    with lab.running(hook.url, budgets=lab.file, weekly_digest=True):
        lab.check_at(9, 1)
        lab.set_budget(5)
        wait_for(lambda: USED_UP in hook.titles)
    assert sorted(hook.titles) == [USED_UP, "gpumon: Budgets are not checked", WEEK_23]
    assert sum("line 2: 'plenty'" in each["message"] for each in hook.messages) == 2
    assert caplog.text.count("line 2: 'plenty'") == 1


def test_the_digest_comes_once_from_two_instances_and_across_restarts(lab, hook):
    lab.now_ns = midnight(8) + 7 * HOUR
    with (
        lab.running(hook.url, weekly_digest=True),
        lab.running(hook.url, is_daemon=True, weekly_digest=True),
    ):
        lab.check_at(8, 7)
        assert hook.titles == []
        lab.check_at(8, 8)
        wait_for(lambda: hook.titles)
    with lab.running(hook.url, weekly_digest=True):
        lab.check_at(14, 23)
    lab.now_ns = midnight(17)  # it was down on Monday
    with lab.running(hook.url, weekly_digest=True):
        wait_for(lambda: WEEK_24 in hook.titles)
    assert hook.titles == [WEEK_23, WEEK_24]


def test_the_digest_waits_for_a_receiver_that_is_down(lab, hook):
    hook.status, lab.now_ns = 503, midnight(9)
    with lab.running(hook.url, weekly_digest=True):
        wait_for(lambda: hook.tries >= 2)
    hook.status = 200
    with lab.running(hook.url, weekly_digest=True):
        lab.check_at(10)
        wait_for(lambda: hook.titles and not lab.waiting())
    assert hook.titles == [WEEK_23]


def test_of_the_daemons_that_share_a_server_the_first_sends(tmp_path, influx):
    store = Store(tmp_path, influx)
    store.write(days_of_use(1, 8), "node1")
    store.write(days_of_use(1, 10), "node2")
    (file := tmp_path / "budgets.csv").write_text("user,hours,every\nvision,5,month")

    def titles(host, day):
        settings = load_settings(store.options | {"hostname": host, "budgets": file})
        request = notices.Request(settings, midnight(day), notices.due_week(midnight(day)), True)
        answer = search(request)
        return answer.other_sender or [
            each.message.topic for each in answer.notices if each.message
        ]

    assert titles("node1", 9) == ["Budget used up", "GPU use in week 23 of 2026"]
    assert titles("node2", 9) == "node1"
    assert titles("node2", 11)[0] == "Budget used up"  # node1 has been silent for two days


def test_a_store_that_is_down_is_logged_and_asked_again(lab, hook, caplog):
    lab.now_ns = midnight(9)
    with lab.running(hook.url, weekly_digest=True, host=f"127.0.0.1:{free_port()}"):
        lab.check_at(9)
    assert "the digest must wait" in caplog.text
    with lab.running(hook.url, weekly_digest=True):
        wait_for(lambda: hook.titles == [WEEK_23])


@pytest.mark.parametrize("command", ["record", "serve"])
def test_the_commands_send_and_a_relative_path_is_found(gpumon, driver, hook, tmp_path, command):
    store = Store(tmp_path / "state")
    store.write(held_hour(time.time_ns() - HOUR))
    (tmp_path / "budgets.csv").write_text("user,hours,from\nvision,1,2020-01-01")
    port = [str(free_port())] * (command == "serve")
    options = (*store.arguments, "--budgets=budgets.csv", f"--notify={hook.url}")
    running = gpumon.start(command, *port, *options)
    wait_for(lambda: USED_UP in hook.titles)
    assert running.stop() == 0
