"""What only a real kernel shows: its log, its OOM killer, and a /proc that hides processes."""

import pytest

from .asking import FAULTY, HEALTHY, find_job, health, hold, top


@pytest.fixture(params=["noaccess", "invisible"])
def hidepid(request, service):
    service.run(f"mount -o remount,hidepid={request.param} /proc; systemctl restart gpumon")
    yield request.param
    service.run("mount -o remount,hidepid=off /proc")
    service.driver("gpus[0].set_processes([])")


def test_an_oom_kill_is_the_verdict_of_a_run(service):
    limit = "systemd-run --quiet --scope --uid alice --property MemoryMax=200M"
    job = "gpumon run --json run.json -- python3 -c 'b\"x\" * 2**30'"
    done = service.run(f"cd ~alice; HOME=$PWD {limit} {job}", check=False)
    assert done.returncode == 137
    service.run("dmesg | grep 'Memory cgroup out of memory'")
    (finding,) = service.json("cat run.json", "alice")["findings"]
    assert finding["kind"] == "killed"
    assert "OOM killer" in finding["evidence"]


def test_with_hidepid_the_service_still_knows_the_owner(service, hidepid):
    service.run(f"cp /bin/sleep {hidepid}", "alice")
    pid = service.start(f"./{hidepid} 9999", "alice")
    assert service.run(f"cat /proc/{pid}/stat", "bob", check=False).returncode != 0
    hold(service, 0, pid)
    assert find_job(service, name=hidepid)["user"] == "alice"


def test_with_hidepid_a_hidden_process_still_holds_its_gpu(service, hidepid):
    hold(service, 0, service.start("sleep 9999", "alice"))
    assert [holder["user"] for holder in top(service, "bob")[0]["holders"]] == ["unknown"]
    done = service.run("gpumon run --free 1 -- printenv CUDA_VISIBLE_DEVICES", "bob")
    assert done.stdout.strip() == service.driver("gpus[1].uuid")


def test_an_xid_from_before_the_service_started_is_found(service):
    service.run("systemctl stop gpumon")
    service.log_xid(1, 48)
    service.run("systemctl start gpumon")
    service.wait_for(lambda: health(service, "bob") == FAULTY)
    assert [gpu["health"] for gpu in top(service, "bob")] == [HEALTHY, FAULTY]
    faults = service.wait_for(
        lambda: service.json("gpumon health 1 --json", "bob", check=False)["faults"]
    )
    assert [fault["code"] for fault in faults] == [48]


def test_a_lost_gpu_is_faulty_for_every_user(service):
    service.driver("gpus[0].xid(79); gpus[0].fail(15)")
    service.log_xid(0, 79)

    def first_gpu():
        return service.json("gpumon health --json", "bob", check=False)["gpus"][0]

    service.wait_for(lambda: not first_gpu()["up"])
    service.wait_for(lambda: first_gpu()["health"] == FAULTY)
