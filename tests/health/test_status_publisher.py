"""The daemon rewrites its status when it changes, and otherwise only shows that it is alive."""

import os

from gpumon.config.shared import system_path
from gpumon.health.status_file import read_statuses


def status_path():
    (path,) = system_path("/run/gpumon").iterdir()
    return path


def test_an_unchanged_status_is_kept_fresh_without_being_rewritten(driver, daemon):
    daemon.sample()
    with status_path().open() as file:
        os.utime(status_path(), (0, 0))
        assert not read_statuses()[0].is_live
        driver.gpus[0].set(utilization=3, temperature=66)
        daemon.run(15)
        assert read_statuses()[0].is_live
        assert os.fstat(file.fileno()).st_nlink == 1


def test_a_counter_that_has_changed_is_published_at_once(driver, daemon):
    daemon.sample()
    driver.gpus[0].set_field(94, 3)
    daemon.sample()
    assert read_statuses()[0].gpus[0].fields["pcie_replays"] == 3


def test_a_status_that_was_removed_comes_back(daemon):
    daemon.sample()
    status_path().unlink()
    daemon.run(15)
    assert [status.is_live for status in read_statuses()] == [True]
