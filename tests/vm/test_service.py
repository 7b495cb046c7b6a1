"""Ordinary users beside the service. The tests follow one machine, in their order."""

import pytest

from .asking import FAULTY, HEALTHY, find_job, health, hold, top

pytestmark = pytest.mark.vm_core

SHOW_GPUS = "printenv CUDA_VISIBLE_DEVICES"


def handed_out(guest):
    return guest.run(f"gpumon run --free 1 -- {SHOW_GPUS}", "bob").stdout.strip()


def test_a_user_sees_another_users_job(service):
    hold(service, 1, service.start("sleep 9999", "alice"))
    job = find_job(service, user="alice")
    assert (job["kind"], job["name"], job["state"]) == ("program", "sleep", "running")
    assert [holder["user"] for holder in top(service, "bob")[1]["holders"]] == ["alice"]
    assert health(service, "bob") == HEALTHY


def test_a_waiting_run_never_gets_a_gpu_that_failed_meanwhile(service):
    """Only the service may read the kernel log, so the run cannot see this fault for itself."""
    assert service.run("dmesg", "bob", check=False).returncode != 0
    hold(service, 0, service.start("sleep 9999", "alice"))
    service.start(f"sh -c 'gpumon run --free 1 -- {SHOW_GPUS} >got 2>log'", "bob")
    service.wait_for("test -s ~bob/log")
    service.log_xid(0, 119)
    service.wait_for(lambda: health(service, "bob") == FAULTY)
    service.driver("gpus[0].set_processes([])")

    service.run("systemctl restart gpumon")
    service.run("systemctl kill --signal KILL gpumon")
    service.run("systemctl stop gpumon")
    # The run is the driver's only client now. It has seen GPU 0 without a holder many times.
    calls = "driver.calls('nvmlDeviceGetComputeRunningProcesses')"
    enough = service.driver(calls) + 12
    service.wait_for(lambda: service.driver(calls) > enough or service.read("/home/bob/got"))
    service.driver("gpus[1].set_processes([])")
    got = service.wait_for(lambda: service.read("/home/bob/got"))
    assert got.strip() == service.driver("gpus[1].uuid")
    service.wait_for("! pgrep --uid bob")


def test_the_fault_holds_while_the_service_is_stopped(service):
    service.run("systemctl stop gpumon")
    assert health(service, "bob") == FAULTY
    assert [gpu["health"] for gpu in top(service, "bob")] == [FAULTY, HEALTHY]
    assert handed_out(service) == service.driver("gpus[1].uuid")
    assert find_job(service, user="alice")["gpu_hours"] > 0


def test_the_fault_holds_while_the_service_restarts(service):
    # The new daemon stands still before it has published anything.
    service.run("systemctl restart gpumon; systemctl kill --signal STOP gpumon")
    assert handed_out(service) == service.driver("gpus[1].uuid")
    service.run("systemctl kill --signal CONT gpumon")
    service.wait_for(lambda: not service.json("gpumon health --json", "bob", check=False)["notes"])
    assert health(service, "bob") == FAULTY


def test_only_root_clears_the_fault(service):
    service.run("gpumon health --clear 0", "bob", check=False)
    assert health(service, "bob") == FAULTY
    service.run("gpumon health --clear 0", check=False)
    service.wait_for(lambda: health(service, "bob") == HEALTHY)
