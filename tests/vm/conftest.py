"""Tests on a booted Debian. `make test-vm` runs them, as root; `-m vm_core` picks those of CI.

`guest` is a clean machine, node1, that the tests of one file share in their order:

    def test_service(guest):
        guest.install()                                # the working tree, in /opt/gpumon
        guest.run("/opt/gpumon/bin/gpumon setup")      # as root; a status other than 0 fails
        guest.run("gpumon health", "alice", check=False).returncode    # or "bob"
        guest.json("gpumon top --json", "bob")
        pid = guest.start("sleep 999", "alice")
        guest.driver(f"gpus[0].set_processes([Process({pid})])")
        guest.driver("gpus[1].xid(79); gpus[1].fail(15)")    # lost; `new_gpus("h100")` replaces all
        guest.log_xid(0, 48)                           # in the real kernel log
        guest.write("/etc/example", guest.read("/etc/hosts"), mode=0o600)
        guest.wait_for("systemctl is-active gpumon")   # or a function
        guest.reboot()

`second_guest` is node2. Each guest reaches the other by name or `.address`, and nothing else.
`boot(1)` or `boot(2)` replaces that guest with a clean one. A failed test shows the journals.

A guest has two stand-in H100s. Slurm and Docker are installed and stopped. `apt-get install` finds
influxdb and influxdb-client, and pip finds every dependency. The read-only /mnt/host holds
`gpumon`, a git repository of the working tree, and `c7493cc`, the tree of that release. pip builds
inside its source, so copy or clone them first. pip takes minutes there; `install()` takes seconds.
"""

import pytest

from tests.support import free_port

from .guest import Guest
from .host_disk import host_disk
from .image import image

_running = {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"journal of {g.name}", g.journal()) for g in _running.values()]
    return report


@pytest.fixture(scope="session")
def working_tree_disk(tmp_path_factory):
    disk = host_disk(tmp_path_factory.mktemp("host"))
    yield disk
    disk.unlink()


@pytest.fixture(scope="module")
def boot(working_tree_disk, tmp_path_factory):
    """A function that boots a clean guest. More disks appear there as /dev/vdc and so on."""
    link_port = free_port()

    def boot(number=1, more_disks=()):
        if number in _running:
            _running.pop(number).close()
        folder = tmp_path_factory.mktemp("guest")
        disks = [working_tree_disk, *more_disks]
        _running[number] = Guest(folder, image(), disks, number, link_port)
        _running[number].wait_for_boot()
        return _running[number]

    yield boot
    while _running:
        _running.popitem()[1].close()


@pytest.fixture(scope="module")
def guest(boot):
    return boot(1)


@pytest.fixture(scope="module")
def second_guest(boot, guest):
    return boot(2)


@pytest.fixture(scope="module")
def service(guest):
    """`guest`, after plain `gpumon setup`."""
    guest.install()
    guest.run("/opt/gpumon/bin/gpumon setup")
    return guest
