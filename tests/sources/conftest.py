import pytest

from tests.support import wait_for
from tests.ticks import Bench


@pytest.fixture
def bench(driver):
    bench = Bench()
    yield bench
    driver.heal()
    wait_for(bench.source.connection.close)
    bench.source.close()
    assert driver.open_sessions == 0
