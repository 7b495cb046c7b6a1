"""The store's logins and certificate, the join file, and the settings of a machine that joins."""

import json
import socket
import ssl
import time
from pathlib import Path

import pytest

from gpumon.commands.setup import carried_data, certificate, connection, logins, settings_files
from gpumon.commands.setup.join_file import Invitation, read_join_file, working_url
from gpumon.commands.setup.logins import Login
from gpumon.commands.setup.steps import SetupFault, run_steps
from gpumon.config import server_receivers
from gpumon.config.settings import Endpoint, load_settings
from gpumon.config.shared import system_path
from gpumon.model.errors import Failure, UsageError
from tests.commands.bare_influx import BareInflux
from tests.servers import InfluxServer
from tests.support import free_port

PUBLIC, PRIVATE = "/etc/gpumon.env", "/etc/gpumon-service.env"
URL = "https://server.invalid:8086"


def put(name, text, mode=0o644):
    system_path(name).parent.mkdir(exist_ok=True)
    system_path(name).write_text(text)
    system_path(name).chmod(mode)


def connect(invitation, url=URL, is_server=False):
    steps = connection.settings_steps(url, invitation, lambda: invitation.authority, is_server)
    run_steps(steps, print)


@pytest.fixture
def invitation():
    run_steps(certificate.install_steps(["server.invalid"]), print)
    authority = certificate.authority_path().read_text()
    return Invitation(
        (URL,), "gpus", "lab", Login("w", "w-secret"), Login("r", "r-secret"), authority
    )


@pytest.fixture
def store(invitation, tmp_path):
    """An InfluxDB with setup's certificate and logins, and the invitation to it."""
    folder = certificate.authority_path().parent
    files = {"https-certificate": f"{folder}/store.pem", "https-private-key": f"{folder}/store.key"}
    server = BareInflux(tmp_path / "influx", config={"http": files})
    server.ca_file = certificate.authority_path()
    wanted = logins.saved_or_new_logins()
    with server:
        logins.create(endpoint(server), wanted, pytest.fail)
        yield invitation._replace(urls=(server.url,), writer=wanted.writer, reader=wanted.reader)


def endpoint(server):
    return Endpoint(server.url, "gpus", None, None, None, server.ca_file)


def test_logins_are_made_beside_an_admins_and_a_second_run_asks_nothing(own_influx):
    wanted = logins.saved_or_new_logins()
    assert logins.create(endpoint(own_influx), wanted, lambda: Login("admin", "pw")) == ["admin"]
    own_influx.query("SET PASSWORD FOR gpumon_writer = 'changed'")
    logins.create(endpoint(own_influx), wanted, pytest.fail)
    logins.prove_enforced(endpoint(own_influx), wanted)


def test_a_store_that_ignores_logins_fails_the_proof(tmp_path):
    with BareInflux(tmp_path, config={"http": {"auth-enabled": False}}) as server:
        wanted = logins.saved_or_new_logins()
        logins.create(endpoint(server), wanted, pytest.fail)
        with pytest.raises(Failure) as caught:
            logins.prove_enforced(endpoint(server), wanted)
    assert caught.value.cause is SetupFault.OPEN_STORE


def test_saved_passwords_are_used_again():
    first = logins.saved_or_new_logins()
    run_steps(logins.file_steps(first, "gpus"), print)
    assert logins.saved_or_new_logins() == first
    assert len({login.password for login in first}) == 3


def test_a_further_name_renews_the_certificate_and_keeps_the_authority(invitation):
    assert all(step.is_done() for step in certificate.install_steps(["server.invalid"]))
    steps = certificate.install_steps(["server.invalid", "192.0.2.7"])
    assert not steps[-1].is_done()
    run_steps(steps, print)
    assert steps[-1].is_done()
    assert certificate.authority_path().read_text() == invitation.authority


def test_the_certificate_passes_the_strict_check_of_newer_pythons(store):
    context = ssl.create_default_context(cadata=store.authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    port = int(store.urls[0].rpartition(":")[2])
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", port)), server_hostname="server.invalid"
    ) as tls:
        assert (
            ssl.cert_time_to_seconds(tls.getpeercert()["notAfter"]) > time.time() + 99 * 365 * 86400
        )


def test_the_first_address_that_answers_is_taken(store):
    dead = f"https://127.0.0.1:{free_port()}"
    assert working_url(store._replace(urls=(dead, *store.urls))) == store.urls[0]


def test_a_server_with_another_certificate_gets_no_password(invitation, tmp_path):
    with InfluxServer(tmp_path, tls=True) as other, pytest.raises(Failure) as caught:
        working_url(invitation._replace(urls=(other.url,)))
    assert caught.value.cause is SetupFault.NO_SERVER
    assert "/write" not in other.log()


@pytest.mark.parametrize("role", ["writer", "reader"])
def test_a_wrong_password_is_found_before_the_join(store, role):
    with pytest.raises(Failure) as caught:
        working_url(store._replace(**{role: getattr(store, role)._replace(password="wrong")}))
    assert caught.value.cause == 401


def test_a_join_file_may_have_a_bom_and_crlf(invitation):
    lines = [line for line in invitation.as_text().splitlines() if line[0] != "#"]
    Path("file").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_join_file(Path("file")) == invitation


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:-40].encode(),
        lambda text: text.encode("utf-16"),
        lambda text: bytes(range(256)),
        lambda text: text.replace("VERSION=1", "VERSION=2").encode(),
        lambda text: text.replace("https:", "http:").encode(),
        lambda text: text.replace("=w-secret", "=").encode(),
        lambda text: text.replace("=w-secret", '="w-secret\\nGPUMON_X=1"').encode(),
        lambda text: text.replace("READER_PASSWORD=", "READER_PASSWORD ").encode(),
    ],
)
def test_a_damaged_join_file_is_refused_without_being_repeated(invitation, damage, caplog):
    Path("file").write_bytes(damage(invitation.as_text()))
    with pytest.raises(UsageError) as caught:
        read_join_file(Path("file"))
    assert "secret" not in str(caught.value) + caplog.text


def test_a_dry_run_of_a_join_shows_no_password(gpumon, driver, invitation):
    Path("file").write_text(invitation.as_text())
    result = gpumon("setup", "--join", "file", "--dry_run")
    assert f"GPUMON_HOST={URL}" in result.stdout
    assert "-secret" not in result.stdout


def test_a_join_keeps_prices_and_receivers_and_forgets_the_earlier_server(invitation):
    put(PUBLIC, "\ufeffGPUMON_PRICE=0.3\r\nGPUMON_HOST=old\r\nGPUMON_PORT=9\r\nGPUMON_PUE=2")
    put(
        PRIVATE, "GPUMON_TOKEN=t\nGPUMON_HOST=old\nGPUMON_WEB=9836\nGPUMON_NOTIFY=json://a\n", 0o600
    )
    connect(invitation)
    user, service = settings_files.users_settings(), settings_files.service_settings()
    assert user.endpoint[:5] == (URL, "gpus", "r", "r-secret", None)
    assert service.endpoint[:5] == (URL, "gpus", "w", "w-secret", None)
    assert service.endpoint.ca_cert.read_text() == invitation.authority
    assert (user.price, user.pue, user.series_name) == (0.3, 2, "lab")
    assert (service.notify, service.web) == (("json://a",), None)
    assert "GPUMON_TOKEN=t" in system_path(f"{PRIVATE}.before-setup").read_text()
    steps = connection.settings_steps(URL, invitation, lambda: invitation.authority, False)
    assert [step.title for step in steps if not step.is_done()] == []


def test_nothing_secret_of_a_private_file_becomes_public(invitation):
    secrets = "# hunter2\nGPUMON_PASSWORD=hunter2\nGPUMON_NOTIFY=json://hunter2\nOTHER=hunter2\n"
    put(PUBLIC, f"GPUMON_PRICE=0.3\n{secrets}", 0o600)
    connect(invitation)
    readable = [path for path in system_path("/etc").glob("*.*") if path.stat().st_mode & 0o044]
    assert readable == [system_path(PUBLIC)]
    assert "hunter2" not in readable[0].read_text()
    assert settings_files.users_settings().price == 0.3
    assert settings_files.service_settings().notify == ("json://hunter2",)


def test_on_a_server_the_daemon_cannot_find_receivers_in_the_public_file(invitation):
    put(PUBLIC, "GPUMON_NOTIFY=json://a\n")
    connect(invitation, is_server=True)
    assert settings_files.users_settings().notify == ()
    assert settings_files.service_settings().notify == ("json://a",)


def test_a_daemon_leaves_only_the_servers_receivers_to_the_server(monkeypatch):
    monkeypatch.setenv(
        server_receivers.KEY, server_receivers.receiver_marks(["json://a", "json://c"])
    )
    settings = load_settings({"notify": "json://a json://b"})
    assert server_receivers.without_server_receivers(settings).notify == ("json://b",)


def test_removal_takes_out_the_server_and_keeps_the_rest(invitation):
    put(PUBLIC, "GPUMON_PRICE=0.3\n")
    connect(invitation._replace(receivers="ab,cd"))
    run_steps(connection.removal_steps(), print)
    assert system_path(PUBLIC).read_text() == "GPUMON_PRICE=0.3\nGPUMON_SERIES_NAME=lab\n"
    assert not system_path(PRIVATE).exists()


def test_removal_keeps_a_server_that_the_admin_has_named():
    put(PUBLIC, "GPUMON_HOST=own\n")
    run_steps(connection.removal_steps(), print)
    assert system_path(PUBLIC).read_text() == "GPUMON_HOST=own\n"


def test_points_that_waited_for_an_earlier_server_reach_the_new_one(gpumon, driver, store):
    folder = ("--state_dir", system_path("/var/lib/gpumon"), "--duration=0.1")
    without_tls = store.urls[0].replace("https", "http")  # as before setup changed the store
    gpumon(without_tls, "--series_name=lab", "--hostname=earlier", *folder)
    connect(store, store.urls[0])
    move, _ = carried_data.handover_steps()
    run_steps([move], print)
    daemon = gpumon.start("--env_file", system_path(PRIVATE), *folder[:2])
    daemon.wait_until(lambda: '"earlier"' in gpumon("top", "--json").stdout, "earlier points")
    assert move.is_done()


def test_a_history_arrives_under_the_servers_series_name(gpumon, driver, store):
    folder = ("--state_dir", system_path("/var/lib/gpumon"))
    gpumon(*folder, "--duration=1.5", "--polling_interval=0.1")
    before = json.loads(gpumon("report", "--json").stdout)["total"]["energy_kwh"]
    run_steps(carried_data.rename_steps("gpu_measurements", store.series_name), print)
    connect(store, store.urls[0])
    run_steps([carried_data.history_step(print)], print)
    after = json.loads(gpumon("report", "--json").stdout)
    assert after["series"] == store.series_name
    assert after["total"]["energy_kwh"] == pytest.approx(before)
    assert before > 0
