import threading

import pytest

from gpumon import GPUStatMonitor
from gpumon.library import devices, feed
from gpumon.sources.processes import owners
from tests.library.watching import our_threads
from tests.support import wait_for


@pytest.fixture
def driver(driver, monkeypatch):
    """The stand-in, with no monitor outliving it and no warning already given."""
    monkeypatch.setattr(owners, "_has_gpu_open", lambda folder: True)  # for tests in a container
    monkeypatch.setattr(devices._no_driver, "message", None)
    monkeypatch.setattr(devices._uncertain_order, "message", None)
    yield driver
    driver.heal()
    for thread in threading.enumerate():
        if isinstance(thread, GPUStatMonitor):
            thread.stop()
    for each in list(feed._feeds):
        each.release()
    wait_for(lambda: not {"gpumon-sampler", "gpumon-driver"} & set(our_threads()))
