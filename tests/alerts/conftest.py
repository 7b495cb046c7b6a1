import contextlib

import pytest

from tests.receivers import MailServer, Webhook


@pytest.fixture
def hook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def mail():
    with contextlib.closing(MailServer()) as server:
        yield server
