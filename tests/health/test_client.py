"""A process that runs for long keeps up with what a daemon finds and resolves."""

import pytest

from gpumon.commands.probe import LocalProbe
from gpumon.config.settings import load_settings
from gpumon.model.catalogue import GPU
from gpumon.model.states import Health
from tests.support import wait_for
from tests.ticks import of


@pytest.fixture
def probe(driver, daemon, monkeypatch):
    """A probe that starts beside a daemon, and that cannot read the daemon's kernel log."""
    daemon.sample()
    log = driver.machine.kernel_log
    log.rename("kmsg")
    probe = LocalProbe(load_settings({"polling_interval": 0.1}), with_states=True)
    log.hardlink_to("kmsg")
    yield probe
    probe.stop()


def own_verdicts(probe):
    """Returns each GPU's health in a sample that began after the daemon had stopped."""
    wait_for(lambda: not probe.health.live_statuses)
    enough = probe.sample_count + 2
    wait_for(lambda: probe.sample_count >= enough)
    return [gpu.fields["health"] for gpu in of(GPU, probe.newest[1])]


def test_an_xid_that_only_the_daemon_saw_counts_until_a_daemon_resolves_it(driver, daemon, probe):
    verdicts = []
    driver.gpus[0].log_xid(119)
    daemon.sample()
    daemon.restart(meanwhile=lambda: verdicts.append(own_verdicts(probe)))
    driver.machine.log("NVRM: loading NVIDIA UNIX Open Kernel Module")
    daemon.sample()
    wait_for(lambda: probe.health.live_statuses)
    daemon.restart(meanwhile=lambda: verdicts.append(own_verdicts(probe)))
    assert verdicts == [[Health.FAULTY, Health.HEALTHY], [Health.HEALTHY, Health.HEALTHY]]
