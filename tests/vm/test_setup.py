"""`gpumon setup` on one machine. Each test goes on from the one before it."""

import pytest

from .manual import SETUP, blocks, checksums, exists, gpu_hours, health, mode, run_job

FAULTY = 2


@pytest.fixture(scope="module")
def guest(guest):
    guest.install()
    guest.run("chmod -R go-rwx /opt/gpumon/bin /opt/gpumon/pyvenv.cfg")  # as with a umask of 077
    return guest


@pytest.mark.vm_core
def test_a_second_run_finishes_a_run_that_failed_halfway(guest):
    guest.write("/etc/systemd/system/gpumon.service.d", "a file is in the way")
    assert guest.run(SETUP, check=False).returncode == 1
    assert exists(guest, "/etc/systemd/system/gpumon.service")
    guest.run("rm /etc/systemd/system/gpumon.service.d")
    guest.run(f"umask 077; {SETUP}")
    assert guest.run("ps -o user= -p $(systemctl show -P MainPID gpumon)").stdout == "gpumon\n"
    assert mode(guest, "/etc/gpumon.env") == "644"
    assert mode(guest, "/etc/gpumon-service.env") == "600"


@pytest.mark.vm_core
def test_users_get_the_services_verdict_also_after_a_stop_and_a_restart(guest):
    assert health(guest) == 0
    guest.log_xid(1, 120)
    guest.wait_for(lambda: health(guest) == FAULTY)
    guest.run("systemctl stop gpumon")
    assert health(guest) == FAULTY
    guest.run("systemctl restart gpumon")
    assert health(guest) == FAULTY
    guest.run("gpumon health --clear all", check=False)
    guest.wait_for(lambda: health(guest) == 0)


def test_a_user_can_only_make_a_dry_run(guest):
    before = checksums(guest)
    assert guest.run("gpumon setup --server", "alice", check=False).returncode == 1
    assert guest.run("gpumon setup --remove", "alice", check=False).returncode == 1
    guest.run("gpumon setup --server --dry_run && gpumon setup --remove --dry_run", "alice")
    assert checksums(guest) == before


def test_a_program_in_a_home_folder_is_refused(guest):
    before = checksums(guest)
    guest.run("cp -a /opt/gpumon /root/copy")
    assert guest.run("/root/copy/bin/python -m gpumon setup", check=False).returncode == 1
    assert checksums(guest) == before


def test_a_wrong_setting_is_refused_and_the_service_runs_on(guest):
    pid = guest.run("systemctl show -P MainPID gpumon").stdout
    guest.run("echo GPUMON_PRICE=cheap >>/etc/gpumon.env")
    assert guest.run(SETUP, check=False).returncode == 2
    assert guest.run("systemctl show -P MainPID gpumon").stdout == pid
    guest.run("sed -i s/cheap/0.3/ /etc/gpumon.env")


def test_a_second_run_changes_no_file(guest):
    before = checksums(guest)
    guest.run(SETUP)
    assert checksums(guest) == before


@pytest.fixture(scope="module")
def bill(guest):
    return run_job(guest)


def test_the_service_and_the_bill_are_back_after_a_reboot(guest, bill):
    guest.reboot()
    guest.wait_for("gpumon health --system_daemon")
    assert gpu_hours(guest) == pytest.approx(bill)


def test_the_manuals_backup_brings_the_bill_back(guest, bill):
    backup, restore = blocks("lab", "Back up and restore")
    guest.run(restore, check=False)  # Without a backup, the history must stay.
    assert gpu_hours(guest) == pytest.approx(bill)
    guest.run(backup)
    guest.run("systemctl stop gpumon; rm /var/lib/gpumon/history.sqlite*")
    assert "Nothing has been recorded" in guest.run("! gpumon report 2>&1", "bob").stdout
    guest.run(restore)
    guest.wait_for("gpumon health --system_daemon")
    assert gpu_hours(guest) == pytest.approx(bill)


def test_remove_leaves_only_the_data_and_the_admins_settings(guest, bill):
    guest.run("gpumon setup --remove")
    guest.run(f"{SETUP} --remove")
    found = guest.run(
        "find /etc /run /usr/local /opt/gpumon/bin -name '*gpumon*' -o -name 'slurm-health*'"
    )
    left = {"/etc/gpumon.env", "/opt/gpumon/bin/gpumon", "/run/gpumon-setup.lock"}
    assert set(found.stdout.split()) == left
    assert guest.run("getent passwd gpumon || getent group gpumon", check=False).returncode == 2
    guest.run(SETUP)
    assert gpu_hours(guest) == pytest.approx(bill)
    assert guest.json("gpumon report --json", "bob")["prices"]["kwh"] == 0.3
