"""`gpumon setup --server` on node1, and `--join` on node2. The tests run in order."""

import importlib.util
import json
import re
import shutil
from pathlib import Path

import pytest

from .host_disk import make_disk
from .manual import (
    HOOK_URL,
    SETUP,
    blocks,
    checksums,
    exists,
    gpu_hours,
    hosts,
    mode,
    run_job,
    start_webhook,
)

APPRISE = ("apprise", "certifi", "charset_normalizer", "idna", "markdown", "oauthlib")
APPRISE += ("requests", "requests_oauthlib", "yaml")
BOTH = ["node1", "node2"]
CURL = "curl --silent --output /dev/null --write-out '%{http_code}' --cacert /etc/gpumon/ca.pem"
# This asks the store for its databases without a login, from the other machine, all the time.
WATCHER = """
while sleep 1; do
    for scheme in http https; do
        curl -sk -m 2 -o /dev/null -w '%{http_code}\\n' $scheme://node1:8086/query?q=SHOW+DATABASES
    done
done >/home/bob/answers
"""


@pytest.fixture(scope="module")
def installed(boot, tmp_path_factory):
    """A function that boots a guest with gpumon and its extra `notify`, which pip is slow at."""
    folder = tmp_path_factory.mktemp("apprise")
    for name in APPRISE:
        source = Path(importlib.util.find_spec(name).origin).parent
        shutil.copytree(source, folder / "files" / name)
    disk = make_disk(folder / "files", folder / "disk.img")

    def installed(number):
        guest = boot(number, [disk])
        guest.install()
        guest.run("echo /dev/vdc /srv/apprise ext4 ro,X-mount.mkdir >>/etc/fstab; mount /dev/vdc")
        guest.run("cd /opt/gpumon/lib/python3*/site-packages; echo /srv/apprise >apprise.pth")
        return guest

    return installed


@pytest.fixture(scope="module")
def server(installed):
    guest = installed(1)
    start_webhook(guest)
    guest.write("/etc/gpumon-service.env", f"GPUMON_NOTIFY={HOOK_URL}\n", mode=0o600)
    return guest


@pytest.fixture(scope="module")
def node(installed, server):
    """A machine that has recorded by itself, with a price, pages and the server's receiver."""
    guest = installed(2)
    guest.write("/etc/gpumon.env", "GPUMON_GPU_HOUR_PRICE=2\n")
    secrets = f"GPUMON_WEB=9836\nGPUMON_NOTIFY={HOOK_URL}\n"
    guest.write("/etc/gpumon-service.env", secrets, mode=0o600)
    guest.run(SETUP)
    return guest


@pytest.fixture(scope="module")
def bill(node):
    return run_job(node)


def setup_command(heading):
    return blocks("cluster", heading)[0].splitlines()[1]


def password(guest, name):
    return re.search(r"PASSWORD=(\w+)", guest.read(f"/etc/gpumon/server/{name}.env"))[1]


def status(node, login, path, data):
    return node.run(f"{CURL} {login} https://node1:8086/{path} --data '{data}'").stdout


def test_the_store_is_never_open_even_if_setup_fails_halfway(server, node):
    node.write("/srv/watch.sh", WATCHER)
    watcher = node.start("sh /srv/watch.sh", "bob")
    server.write("/etc/default/influxdb", "INFLUXDB_HTTP_AUTH_ENABLED=false\n")
    assert server.run(f"{SETUP} --server", check=False, timeout=900).returncode == 1
    assert "127.0.0.1:8086" in server.run("ss -Hltn").stdout
    server.run("rm /etc/default/influxdb")
    output = server.run(setup_command("Start a store"), timeout=900).stdout
    node.wait_for("grep -q 401 /home/bob/answers")
    node.run(f"kill {watcher}")
    assert "200" not in node.read("/home/bob/answers").split()
    assert "http://node1:9836/" in output
    assert re.findall(r"(\S+):8088 ", server.run("ss -Hltn").stdout) == ["127.255.255.255"]
    assert mode(server, "/etc/gpumon/join.env") == "600"
    told = output + server.run("journalctl; ps -ef; systemctl show gpumon gpumon-serve").stdout
    readable = server.run("grep -rs -h '' /etc/gpumon* /etc/systemd/system || true", "bob").stdout
    assert [
        name for name in ("admin", "writer", "reader", "pages") if password(server, name) in told
    ] == []
    assert [
        name for name in ("admin", "writer", "pages") if password(server, name) in readable
    ] == []


def test_a_join_file_with_a_wrong_password_changes_nothing(server, node):
    before = checksums(node)
    damaged = server.read("/etc/gpumon/join.env").replace(password(server, "writer"), "wrong")
    node.write("/root/join.env", damaged, mode=0o600)
    assert node.run(f"{SETUP} --join join.env", check=False).returncode == 1
    assert checksums(node) == before


def test_a_join_takes_the_bill_along_once_and_keeps_the_price(server, node, bill):
    node.write("/root/join.env", server.read("/etc/gpumon/join.env"), mode=0o600)
    for _ in range(2):
        node.run(setup_command("Record each node"), timeout=900)
        assert gpu_hours(server) == pytest.approx(bill)
    assert node.json("gpumon report --json", "bob")["held"]["cost"] == pytest.approx(2 * bill)
    assert hosts(node) == BOTH
    assert [job["user"] for job in node.json("gpumon jobs --json", "bob")["jobs"]] == ["alice"]


def test_each_login_can_do_only_its_own_work(server, node):
    writer, reader = (f"-u gpumon_{r}:{password(server, r)}" for r in ("writer", "reader"))
    assert status(node, "", "query", "q=DROP DATABASE gpudb") == "401"
    assert status(node, "-u gpumon_admin:wrong", "query", "q=DROP DATABASE gpudb") == "401"
    assert status(node, writer, "query", "q=DROP DATABASE gpudb") == "403"
    assert status(node, writer, "query?db=gpudb", "q=SELECT * FROM /.*/") == "403"
    assert status(node, reader, "write?db=gpudb", "m v=1") == "403"
    assert node.run(f"{CURL} http://node1:9836/").stdout == "401"
    top = node.json(f"curl -fsS -u any:{password(server, 'pages')} http://node1:9836/api/v1/top")
    assert sorted(host["host"] for host in top["hosts"]) == BOTH


def test_each_fault_gives_one_message(server, node):
    def bodies():
        lines = server.read("/home/bob/messages").splitlines()
        return "\n".join(json.loads(line)["message"] for line in lines)

    for machine in (server, node):
        machine.log_xid(1, 120)
    server.wait_for(lambda: all(f"GPU 1 of {name} is faulty" in bodies() for name in BOTH))
    for machine in (server, node):
        machine.run("gpumon health --clear all", check=False)
    # A daemon's own message would have come before the server's, which waits for the store.
    assert [bodies().count(f"GPU 1 of {name} is faulty") for name in BOTH] == [1, 1]


def test_setup_again_keeps_each_machines_role_and_files(server, node):
    for machine in (server, node):
        before = checksums(machine)
        machine.run(SETUP, timeout=900)
        assert checksums(machine) == before
    assert node.run(f"{SETUP} --server", check=False).returncode == 1
    assert server.run(f"{SETUP} --join /etc/gpumon/join.env", check=False).returncode == 1


def test_the_store_and_the_pages_are_back_after_a_reboot(server, node, bill):
    server.reboot()
    node.wait_for(f"curl -fsS -u any:{password(server, 'pages')} http://node1:9836/api/v1/top")
    server.wait_for(lambda: hosts(server) == BOTH)
    assert gpu_hours(node) == pytest.approx(bill)


def test_the_manuals_backup_survives_the_loss_of_the_data_and_the_keys(server, node, bill):
    backup, restore = blocks("cluster", "Back up and restore")
    server.run(backup)
    server.run(f"{SETUP} --remove")
    assert server.run("systemctl is-active influxdb", check=False).stdout == "inactive\n"
    assert not exists(server, "/etc/gpumon/join.env")
    server.run(
        "rm -r /var/lib/influxdb/* /var/lib/gpumon /etc/gpumon /etc/systemd/system/influxdb*.d"
    )
    server.run(f"{SETUP} --server", timeout=900)
    assert gpu_hours(server) == 0
    server.run(restore, timeout=900)
    assert gpu_hours(node) == pytest.approx(bill)
    server.wait_for(lambda: hosts(server) == BOTH)


def test_a_login_node_gets_the_command_and_no_service(server, node, bill):
    node.run("gpumon setup --remove")
    assert node.read("/etc/gpumon.env").startswith("GPUMON_GPU_HOUR_PRICE=2\n")
    assert "PASSWORD" not in node.read("/etc/gpumon.env") + node.read("/etc/gpumon-service.env")
    node.run("rm /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1; ldconfig")
    node.run(f"{SETUP} --join join.env", timeout=900)
    assert not exists(node, "/etc/systemd/system/gpumon.service")
    assert gpu_hours(node) == pytest.approx(bill)
