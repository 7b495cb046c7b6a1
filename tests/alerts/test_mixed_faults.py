"""Each target gets each alert once, through a random mix of the faults that delivery must bear."""

import random
import re
from collections import Counter

import pytest

from tests.alerts.lab import GPUS, Host, saved_state, waiting
from tests.stores import Store
from tests.support import full_disk, wait_for

ADDRESSES = ("admin@example.org", "moving@example.org", "copy@example.org")
FAULTS, STEPS = 9, 40  # with their ends, a summary can still name all of them


def alerts_in(texts, words):
    """Returns how often each GPU is named with these words."""
    return Counter(map(int, re.findall(rf"GPU (\d+) of node1 {words}", "\n".join(texts))))


class Scenario:
    def __init__(self, host, hook, mail, folder, seed):
        self.host, self.hook, self.mail, self.folder = host, hook, mail, folder
        self.random = random.Random(seed)
        self.unused = self.random.sample(range(GPUS), FAULTS)
        self.faulty, self.ended, self.backlog = set(), set(), []
        self.token = self.rack = 0

    def start(self):
        to, other, copy = ADDRESSES
        urls = [f"{self.hook.url}{self.token}", self.mail.url(f"{to},{other}&cc={copy}")]
        self.host.start(urls, {"rack": self.rack})

    def restart(self):
        self.host.stop()
        self.token += self.random.random() < 0.4
        self.rack += self.random.random() < 0.4
        if self.host.sender == "serve" and self.random.random() < 0.5:
            self.short_fault()
        self.start()

    def lasting_fault(self):
        if self.unused:
            self.faulty.add(index := self.unused.pop())
            self.host.sample([self.host.change(index, 2)])
            wait_for(lambda: f"GPU-{index} " in str(saved_state(self.folder)))

    def repair(self):
        if self.faulty:
            self.faulty.remove(index := min(self.faulty))
            self.ended.add(index)
            self.host.sample([self.host.change(index, 0)])

    def short_fault(self):
        if self.unused:
            self.ended.add(index := self.unused.pop())
            self.host.sample([self.host.change(index, 2), self.host.change(index, 0)])

    def short_fault_while_the_host_is_cut_off(self):
        if self.unused and self.host.sender == "serve":
            self.ended.add(index := self.unused.pop())
            self.backlog += [self.host.change(index, 2), self.host.change(index, 0)]

    def newest_of_the_backlog(self):
        if self.backlog:
            self.host.store([self.backlog.pop()])

    def stop_on_a_full_disk(self):
        wait_for(lambda: list(self.folder.glob("alerts-v2/*.reserve")))
        if self.host.sender == "serve":  # the store is on the same disk
            self.short_fault()
        with full_disk(0):
            if self.host.sender == "daemon":
                self.short_fault()
            self.host.stop()
        self.start()

    def webhook_changes(self):
        self.hook.status = self.random.choice([200, 503])
        self.hook.seconds = self.random.choice([0, 0.05])

    def address_changes(self):
        self.mail.unknown = set(self.random.sample(ADDRESSES, self.random.randrange(3)))

    def step(self):
        actions = [
            *(self.restart, self.lasting_fault, self.repair, self.short_fault),
            *(self.short_fault_while_the_host_is_cut_off, self.newest_of_the_backlog),
            *(self.stop_on_a_full_disk, self.webhook_changes, self.address_changes),
        ]
        self.random.choices(actions, [3, 2, 1, 1, 1, 2, 1, 3, 3])[0]()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sender", ["daemon", "serve"])
def test_each_target_gets_each_alert_once(hurried, hook, mail, tmp_path, request, sender, seed):
    host = Host(sender, Store(tmp_path))
    request.addfinalizer(host.stop)
    scenario = Scenario(host, hook, mail, tmp_path, seed)
    refused = scenario.unused[-1]
    hook.refuses = lambda message: refused in alerts_in([message["message"]], "is faulty")

    def received(words):
        texts = [[each["message"] for each in hook.messages], *map(mail.texts, ADDRESSES)]
        return [alerts_in(own, words) for own in texts]

    scenario.start()
    wait_for(lambda: saved_state(tmp_path))
    scenario.lasting_fault()
    for _ in range(STEPS):
        scenario.step()
    while scenario.backlog:
        scenario.newest_of_the_backlog()
    hook.status, mail.unknown = 200, set()
    host.sample()
    faults, ends = Counter(scenario.faulty | scenario.ended), Counter(scenario.ended)
    wait_for(lambda: received("is faulty")[0].keys() == faults.keys() - {refused})
    hook.refuses = lambda message: False
    wait_for(lambda: all(each.keys() == faults.keys() for each in received("is faulty")))
    wait_for(lambda: all(each.keys() == ends.keys() for each in received("is no longer")))
    wait_for(lambda: waiting(tmp_path) == [])
    host.stop()
    assert received("is faulty") == [faults] * 4
    assert received("is no longer") == [ends] * 4
