"""The Dockerfile and the Compose file on a real Docker engine.

No registry can be reached, so Debian's Python and InfluxDB stand in under the names of the two
images, and a hook that copies the stand-in driver stands in for the NVIDIA Container Toolkit.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, program

from .asking import FAULTY, HEALTHY, find_job, health, hold
from .cache import cached
from .host_disk import make_disk
from .image import debian, release

BASE_PACKAGES = "python3-pip python-is-python3 curl influxdb influxdb-client"
BUILD_SECONDS = 2400
COMPOSE = "cd /srv/gpumon; /mnt/docker/docker-compose"
STORE = "--host localhost --username grafana --password pw --database gpudb --series_name gpuseries"


def image_name(file, pattern):
    return re.search(pattern, (ROOT / file).read_text())[1]


@pytest.fixture(scope="module")
def guest(boot, tmp_path_factory):
    base = cached(
        "base", (release(), BASE_PACKAGES), lambda to: debian(to / "a.tar", BASE_PACKAGES)
    )
    files = tmp_path_factory.mktemp("docker") / "files"
    shutil.copytree(Path(__file__).with_name("docker"), files)
    shutil.copy(base / "a.tar", files / "debian.tar")
    shutil.copy(program("docker-compose"), files)
    disk = make_disk(files, files.with_name("docker.img"))
    yield boot(1, [disk])
    disk.unlink()


@pytest.fixture(scope="module")
def stack(guest):
    """The Compose file's services, without Grafana."""
    python = image_name("Dockerfile", r"FROM (\S+)")
    influxdb = image_name("docker-compose.yml", r"image: (influxdb:\S+)")
    guest.install()
    guest.run(
        f"""
        ln -s /opt/gpumon/bin/gpumon /usr/local/bin/
        test -e /etc/localtime || : >/etc/localtime
        mkdir /mnt/docker
        mount -o ro /dev/vdc /mnt/docker
        ln -s /mnt/docker/nvidia-container-runtime-hook /usr/local/bin/
        systemctl start docker
        docker import /mnt/docker/debian.tar debian
        docker build --tag {python} --file /mnt/docker/python.Dockerfile /mnt/host/wheels
        docker build --tag {influxdb} /mnt/docker/influxdb
        git clone --quiet /mnt/host/gpumon /srv/gpumon
        docker build --tag gpumon-gpumon --tag gpumon-web /srv/gpumon
        """,
        timeout=BUILD_SECONDS,
    )
    # Compose builds only with buildx, which Debian lacks. The checks get time for the emulation.
    slow = {"healthcheck": {"timeout": "2m", "interval": "30s", "start_period": "10m"}}
    override = {"services": dict.fromkeys(["influxdb", "gpumon", "web"], slow)}
    guest.write("/srv/gpumon/docker-compose.override.yml", json.dumps(override))
    guest.run(f"{COMPOSE} up --no-build --wait influxdb gpumon web", timeout=BUILD_SECONDS)
    return guest


def test_the_daemon_stores_both_gpus_under_the_hosts_name(stack):
    def hosts():
        return stack.json(f"gpumon top --json {STORE} || echo {{}}", "bob").get("hosts")

    (host,) = stack.wait_for(hosts)
    assert host["host"] == "node1"
    assert [gpu["uuid"] for gpu in host["gpus"]] == stack.driver("[gpu.uuid for gpu in gpus]")


def test_the_daemon_names_a_containers_job_and_its_owner(stack):
    container = stack.run("docker run --detach --user 1001 debian sleep 9999").stdout.strip()
    hold(stack, 0, stack.json(f"docker inspect {container}")[0]["State"]["Pid"])
    job = find_job(stack, STORE, id=container[:12])
    assert (job["kind"], job["user"], job["name"]) == ("container", "alice", "sleep")


def test_the_pages_read_the_store(stack):
    # The first query may take longer than the pages allow under emulation.
    ask = "curl --fail --silent http://127.0.0.1:9836/api/v1/top || echo {}"
    (host,) = stack.wait_for(lambda: stack.json(ask).get("hosts"))
    assert len(host["gpus"]) == 2


def test_the_daemon_keeps_no_privileges(stack):
    pid = stack.json("docker inspect gpumon-gpumon-1")[0]["State"]["Pid"]
    status = dict(line.split(":", 1) for line in stack.read(f"/proc/{pid}/status").splitlines())
    assert status["Uid"].split() == status["Gid"].split() == ["65532"] * 4
    assert int(status["CapPrm"], 16) == 0


def test_users_of_the_host_get_the_daemons_verdict_also_after_it_stops(stack):
    assert health(stack, "bob") == HEALTHY
    stack.driver("gpus[1].xid(48)")
    stack.wait_for(lambda: health(stack, "bob") == FAULTY)
    stack.run(f"{COMPOSE} stop --timeout 60 gpumon")
    assert stack.json("docker inspect gpumon-gpumon-1")[0]["State"]["ExitCode"] == 0
    assert health(stack, "bob") == FAULTY


def test_the_folder_of_a_service_on_the_host_stays_its(stack):
    stack.run(f"chown alice /run/gpumon; {COMPOSE} run --rm --no-deps gpumon --version")
    assert stack.run("stat --format %U /run/gpumon").stdout.strip() == "alice"
