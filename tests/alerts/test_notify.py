"""--notify, from a fault to a real receiver."""

import getpass
import os
import time
from pathlib import Path

import pytest

from gpumon.model.periods import SECOND
from tests.history import stored
from tests.receivers import SECRET
from tests.stores import Store, agent, happening, holder
from tests.support import free_port, wait_for
from tests.web.client import GIB, board, get, serve

HOST = os.uname().nodename


def start(gpumon, *options):
    daemon = gpumon.start("--polling_interval=0.2", "--flush_interval=0.2", "--debug", *options)
    daemon.wait_for_output("Recording")
    return daemon


def test_a_fault_gives_one_message_and_its_end_one_more_across_a_restart(
    gpumon, driver, hook, mail
):
    options = ("--notify", hook.url, "--notify", mail.url("admin@example.org"))
    first = start(gpumon, *options, "--web_url=https://lab.example.org/gpus")
    driver.gpus[1].xid(120)
    (message,) = wait_for(lambda: hook.messages)
    ((to, subject, text),) = wait_for(lambda: mail.mails)
    assert to == ["admin@example.org"]
    assert subject == message["title"] == f"gpumon: GPU faulty: {HOST} GPU 1"
    link = f"https://lab.example.org/gpus/board?uuid={driver.gpus[1].uuid}"
    assert text.splitlines() == message["message"].splitlines()
    assert "Xid 120" in text
    assert link in text
    wait_for(lambda: first.output().count(subject.removeprefix("gpumon: ")) == 2)
    assert first.stop() == 0
    second = start(gpumon, *options)
    second.wait_for_output("still faulty")
    assert gpumon("health", "--clear", 1).returncode == 0
    wait_for(lambda: hook.messages[1:])
    assert hook.titles[1:] == [f"gpumon: Ended: GPU faulty: {HOST} GPU 1"]
    assert SECRET not in first.output() + second.output()
    saved = [path for path in Path("state").rglob("*") if path.is_file()]
    assert saved
    assert not any(SECRET.encode() in path.read_bytes() for path in saved)


def test_a_dead_receiver_holds_up_nothing_and_gets_the_message_later(gpumon, driver, hook, mail):
    hook.hangs, options = True, ("--notify", f"{hook.url} {mail.url('admin@example.org')}")
    first = start(gpumon, *options)
    driver.gpus[0].xid(120)
    wait_for(lambda: hook.tries and mail.mails)
    count = len(stored("gpu"))
    wait_for(lambda: len(stored("gpu")) > count + 10)
    assert first.stop() == 0
    hook.hangs, hook.status = False, 503
    second = start(gpumon, *options)
    second.wait_for_output("WARNING Receiver 1")
    hook.status = 200
    second.wait_for_output("INFO Receiver 1")
    assert hook.titles == [f"gpumon: GPU faulty: {HOST} GPU 0"]
    assert len(mail.mails) == 1
    assert SECRET not in first.output() + second.output()


def test_serve_sums_up_a_storm_and_tells_an_idle_holder_directly(gpumon, hook, mail, tmp_path):
    store, now_ns = Store(tmp_path), time.time_ns()
    faulty = {"health": 2, "health_reason": "Xid 79: reboot"}
    for number in range(25):
        boards = [board(now_ns, index, **faulty) for index in range(4)]
        store.write([*boards, agent(now_ns, 60)], host=f"node{number}")
    idle = {"idle_since_seconds": time.time() - 4000, "memory_used_bytes": GIB}
    holders = [holder(now_ns, 0, "speech", **idle), holder(now_ns, 0, "a&to=b", **idle)]
    store.write([board(now_ns, 0, 1), *holders, agent(now_ns, 60)], host="desk")
    store.write([agent(now_ns - 600 * SECOND)], host="quiet")
    urls = ("--notify", hook.url, "--notify", mail.url("{user}@example.org"))
    running = serve(gpumon, *store.arguments, *urls, "--alert_rules=agent-silent=0")
    (message,) = wait_for(lambda: hook.messages)
    assert message["title"] == "gpumon: GPU faulty (100), Held but idle (2), Agent silent (1)"
    assert f"http://127.0.0.1:{running.port}/" in message["message"]
    ((to, subject, text),) = wait_for(lambda: mail.mails)
    assert (to, subject) == (["speech@example.org"], "gpumon: Held but idle: desk GPU 0")
    assert "train" in text
    change = happening(time.time_ns(), "health_changed", 0, code=2, health_reason="Xid 48")
    store.write([change], host="desk")
    wait_for(lambda: hook.titles[1:] == ["gpumon: GPU faulty: desk GPU 0"])
    assert SECRET not in running.output() + get(running.port, "/health").text


def test_a_run_ends_with_its_verdict_and_keeps_its_status(gpumon, driver, hook):
    assert gpumon("run", "--notify", hook.url, "--name=tune", "sh", "-c", "exit 3").returncode == 3
    (message,) = hook.messages
    assert (message["title"], message["type"]) == ("gpumon: Run failed: tune", "failure")
    assert getpass.getuser() in message["message"]
    assert "status 3" in message["message"]
    assert "Verdict: " in message["message"]
    hook.status = 500
    refused = gpumon("run", "--notify", hook.url, "true")
    assert refused.returncode == 0
    assert "Receiver 1" in refused.stderr
    assert SECRET not in refused.stderr


def test_doctor_sends_a_test_only_when_asked(gpumon, driver, hook):
    quiet = gpumon("doctor", env={"GPUMON_NOTIFY": hook.url})
    assert "Receiver 1" in quiet.stdout
    assert hook.tries == 0
    sent = gpumon("doctor", "--notify", hook.url, "--send_test")
    assert sent.returncode == 0
    assert hook.titles == [f"gpumon: Test: {HOST}"]
    assert SECRET not in quiet.stdout + sent.stdout


@pytest.mark.parametrize("command", [["--demo"], ["run"], ["serve"]])
@pytest.mark.parametrize("url", [SECRET, f"nosuch://{SECRET}"])
def test_a_bad_url_is_refused_and_not_repeated(gpumon, driver, command, url):
    last = {"run": ["true"], "serve": [free_port()]}.get(command[0], [])
    refused = gpumon(*command, "--notify", url, *last)
    assert refused.returncode == 2
    assert "Apprise" in refused.stderr
    assert SECRET not in refused.stderr
