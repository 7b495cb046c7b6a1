import contextlib

import pytest

from gpumon.alerts import event_cursor, inputs, outbox
from tests.receivers import MailServer, Webhook


@pytest.fixture
def hook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def mail():
    with contextlib.closing(MailServer()) as server:
        yield server


@pytest.fixture
def hurried(monkeypatch):
    """The notifiers of this process check, send and try again without their usual pauses."""
    for name in ("USUAL_DELAY", "SUMMARY_DELAY"):
        monkeypatch.setattr(outbox, name, outbox.BatchDelay(0.01, 0.01))
    for name in ("FIRST_RETRY_SECONDS", "MAX_RETRY_SECONDS"):
        monkeypatch.setattr(outbox, name, 0.05)
    for name in ("MACHINE_CHECK_SECONDS", "FLEET_CHECK_SECONDS"):
        monkeypatch.setattr(inputs, name, 0.02)
    monkeypatch.setattr(event_cursor, "SWEEP_SECONDS", 0.05)


@pytest.fixture
def discord(hook, monkeypatch):
    """The URL for Apprise's Discord plugin, which posts to `hook` with Discord's length limit."""
    monkeypatch.setattr(
        "apprise.plugins.discord.NotifyDiscord.notify_url", f"http://{hook.address}"
    )
    hook.refuses = lambda message: len(message["content"]) > 2000
    return f"discord://{'1' * 18}/{'t' * 68}"


@pytest.fixture
def slack(hook, monkeypatch):
    """The URL for Apprise's Slack plugin, which posts to `hook` for the channels #one and #two."""
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"http://{hook.address}")
    return f"slack://{'T' * 9}/{'B' * 9}/{'x' * 24}/#one/#two"
