import time

import pytest

from gpumon.config.settings import load_settings
from gpumon.model.catalogue import GPU, HOST
from gpumon.model.points import Point
from gpumon.storage.influx import writer as store_module
from gpumon.storage.influx.writer import InfluxWriter
from tests.support import wait_for


class Writer:
    """The real store, fed numbered points: a GPU's and a host's for each number."""

    def __init__(self, url, **arguments):
        login = {"username": "admin", "password": "pw", "series_name": "s"}
        settings = load_settings(login | {"host": url, **arguments})
        self.store = InfluxWriter(settings, settings.endpoint)
        self.folder = settings.state_folder
        self.start_ns = time.time_ns() // 10**9 * 10**9 - 600 * 10**9

    def write(self, *numbers, gpu="0"):
        points = []
        for number in numbers:
            at = self.start_ns + number * 10**6
            points += [
                Point(GPU, (("gpu", gpu),), {"up": 1, "sm_clock_mhz": number}, at),
                Point(HOST, (), {"load_1m": float(number)}, at),
            ]
        self.store.store(points)
        self.store.send()

    @property
    def status(self):
        return self.store.status()

    def drain(self):
        wait_for(lambda: not self.status.backlog_bytes)

    def close(self, seconds=0.2):
        self.store.close(time.monotonic() + seconds)


@pytest.fixture
def writer(monkeypatch):
    monkeypatch.setattr(store_module, "FIRST_BACKOFF", 0.02)
    monkeypatch.setattr(store_module, "MAX_BACKOFF", 0.2)
    made = []

    def make(url, **arguments):
        made.append(Writer(url, **arguments))
        return made[-1]

    yield make
    for each in made:
        each.close()
