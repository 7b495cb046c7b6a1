"""Delivery to real receivers that refuse an address, a message or a length, or that are slow."""

import re
import time
from collections import Counter

import pytest

from gpumon.alerts import outbox
from gpumon.alerts.messages import Message
from gpumon.alerts.outbox import Outbox, OutboxState, Waiting
from gpumon.alerts.receivers import Receiver
from tests.support import wait_for

GOOD, GONE = "admin@example.org", "gone@example.org"
pytestmark = pytest.mark.usefixtures("hurried")


@pytest.fixture
def open_outbox():
    opened = []

    def open_one(url):
        opened.append(Outbox(Receiver(url, 1), None, lambda: None))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()
        each.join(time.monotonic() + 30)


def message(number, length=0, **more):
    headline = f"alert-{number} ".ljust(length // 4, ".")
    return Message("Topic", "node1", headline, headline.ljust(length, "."), "warning", **more)


def numbers_in(texts):
    return [int(number) for number in re.findall(r"alert-(\d+)", "\n".join(texts))]


def posted(hook, key="message"):
    return numbers_in(each[key] for each in hook.messages)


@pytest.mark.parametrize(
    "to", [f"{GOOD},{GONE}", f"{GONE},{GOOD}", f"{GOOD}&cc={GONE}", f"{GONE}&bcc={GOOD}"]
)
def test_a_wrong_address_gives_the_good_one_no_copy(mail, open_outbox, to):
    mail.unknown, box = {GONE}, open_outbox(mail.url(to))
    for number in range(2):
        box.add([message(number)])
        tries = len(mail.refused)
        wait_for(lambda tries=tries: len(mail.refused) > tries + 3)
    assert numbers_in(mail.texts(GOOD)) == [0, 1]
    mail.unknown = set()
    wait_for(lambda: not box.state.waiting)
    assert numbers_in(mail.texts(GOOD)) == [0, 1]
    assert sorted(numbers_in(mail.texts(GONE))) == [0, 1]


def test_a_copy_goes_to_its_address_once_however_many_others_there_are(mail, open_outbox):
    box = open_outbox(mail.url(f"a@example.org,b@example.org&cc={GOOD}"))
    box.add([message(0)])
    wait_for(lambda: not box.state.waiting)
    assert numbers_in(mail.texts(GOOD)) == [0]


def test_a_channel_that_refuses_gives_the_other_no_copy(hook, slack, open_outbox):
    hook.refuses, box = lambda posted: posted["channel"] == "#one", open_outbox(slack)
    box.add([message(0)])
    wait_for(lambda: hook.tries > 3)
    hook.refuses = lambda posted: False
    wait_for(lambda: not box.state.waiting)
    assert [each["channel"] for each in hook.messages] == ["#two", "#one"]


def test_a_corrected_url_sends_only_to_the_addresses_that_lack_the_message(mail, open_outbox):
    mail.unknown, before = {GONE}, open_outbox(mail.url(f"{GOOD},{GONE}"))
    before.add([message(0)])
    wait_for(lambda: before.failed_count)
    after = open_outbox(mail.url(f"right@example.org,{GOOD}"))
    after.restore(before.state)
    wait_for(lambda: not after.state.waiting)
    assert [to for to, *_ in mail.mails] == [[GOOD], ["right@example.org"]]


@pytest.mark.parametrize(("count", "refused"), [(1, {0}), (2, {0}), (5, {3}), (20, {0, 1, 13})])
def test_a_refused_message_holds_up_no_other(hook, open_outbox, count, refused):
    hook.refuses = lambda posted: refused & set(numbers_in([posted["message"]]))
    box = open_outbox(hook.url)
    box.add(map(message, range(count)))
    wait_for(lambda: box.failed_count)
    box.add([message(count)])
    wait_for(lambda: len(box.state.waiting) == len(refused))
    assert sorted(posted(hook)) == sorted(set(range(count + 1)) - refused)


def test_messages_that_waited_for_a_receiver_come_together_and_in_order(hook):
    hook.status, box = 503, Outbox(Receiver(hook.url, 1), None, lambda: recover())

    def recover():
        """The outbox calls this between two rounds."""
        hook.status = 200 if hook.tries > 6 else 503

    box.add(map(message, range(4)))
    wait_for(lambda: not box.state.waiting)
    box.close()
    assert posted(hook) == [0, 1, 2, 3]
    assert len(hook.messages) == 1


def test_a_message_that_was_overtaken_says_so(hook, open_outbox):
    hook.refuses, box = lambda posted: "alert-0" in posted["message"], open_outbox(hook.url)
    box.add([message(0, key="a GPU"), message(1, key="a GPU")])
    wait_for(lambda: hook.messages)
    hook.refuses = lambda posted: False
    wait_for(lambda: not box.state.waiting)
    assert hook.titles == ["gpumon: Topic: node1", "gpumon: Late: Topic: node1"]


def test_the_steps_of_one_fault_make_one_message(hook, open_outbox):
    box = open_outbox(hook.url)
    keys = ["one GPU", "another GPU", "one GPU"]
    box.add(message(number, key=key, is_plain_fault=True) for number, key in enumerate(keys))
    wait_for(lambda: not box.state.waiting)
    assert posted(hook) == [1, 2]


@pytest.mark.parametrize(("count", "length"), [(5, 450), (21, 440), (1, 5000)])
def test_discord_gets_every_message_within_its_limit(hook, discord, open_outbox, count, length):
    box = open_outbox(discord)
    box.add(message(number, length) for number in range(count))
    wait_for(lambda: not box.state.waiting)
    assert posted(hook, "content") == list(range(count))
    assert hook.tries == len(hook.messages) > 1


def test_a_storm_stays_one_summary_within_discords_limit(hook, discord, open_outbox):
    box = open_outbox(discord)
    box.add(message(number, 440) for number in range(500))
    wait_for(lambda: not box.state.waiting)
    assert hook.tries == len(hook.messages) == 1
    assert "(500)" in hook.messages[0]["content"]


def test_a_piece_of_a_long_message_is_not_repeated_for_another_piece(hook, discord, open_outbox):
    hook.refuses, box = lambda posted: "alert-500 " in posted["content"], open_outbox(discord)
    box.add([message(0)._replace(text=" ".join(f"alert-{n} ." for n in range(600)))])
    wait_for(lambda: box.failed_count)
    hook.refuses = lambda posted: False
    wait_for(lambda: not box.state.waiting)
    assert Counter(posted(hook, "content")) == Counter(range(600))


def test_a_receiver_that_answers_after_6_s_gets_no_copy(hook, open_outbox):
    hook.seconds, box = 6, open_outbox(hook.url)
    box.add([message(0)])
    wait_for(lambda: not box.state.waiting)
    assert hook.tries == 1


def test_the_urls_own_timeout_stays(hook, open_outbox):
    hook.hangs, box = True, open_outbox(f"{hook.url}?rto=0.05")
    box.add([message(0)])
    assert wait_for(lambda: hook.tries > 2)


def test_a_message_is_given_up_at_its_time_and_counted(hook, open_outbox, monkeypatch):
    monkeypatch.setattr(outbox, "MIN_TRY_NS", 0)
    hook.status, box, start_ns = 503, open_outbox(hook.url), time.time_ns()
    box.restore(OutboxState("", (Waiting(message(0), start_ns),), given_up=2))
    box.add([message(1)])
    wait_for(lambda: box.state.given_up == 3)
    (left,) = box.state.waiting
    assert left.message == message(1)
    assert (left.give_up_ns - start_ns) // 10**9 // 3600 == 24
    assert box.state.last_given_up_ns > start_ns


def test_a_message_that_waited_through_a_long_stop_is_still_tried(hook, open_outbox):
    hook.status, box = 503, open_outbox(hook.url)
    box.restore(OutboxState("", (Waiting(message(0), 1),)))
    wait_for(lambda: hook.tries > 2)
    hook.status = 200
    assert wait_for(lambda: posted(hook)) == [0]


def test_a_full_outbox_gives_up_its_oldest_messages(hook, open_outbox, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 3)
    box = open_outbox(hook.url)
    box.add(map(message, range(5)))
    assert wait_for(lambda: posted(hook)) == [2, 3, 4]
    assert box.state.given_up == 2
