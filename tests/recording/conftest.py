import pytest

from tests.stepping import SteppedDaemon


@pytest.fixture
def start_daemon(driver):
    daemons = []

    def start(**options):
        daemons.append(SteppedDaemon(**options))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.stop()
