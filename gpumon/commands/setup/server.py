"""What a server has besides its store: the unit for the pages and alerts, and the join file."""

import base64
import contextlib
import http.client
from dataclasses import replace
from pathlib import Path

from gpumon.commands.setup import certificate, units
from gpumon.commands.setup.connection import current_value
from gpumon.commands.setup.join_file import Invitation
from gpumon.commands.setup.logins import new_password
from gpumon.commands.setup.program import packaged_file
from gpumon.commands.setup.settings_files import (
    FOLDER,
    SERVER_FOLDER,
    SettingsFile,
    as_lines,
    service_settings,
    without_passwords,
)
from gpumon.commands.setup.steps import (
    PRIVATE,
    Step,
    remove_file,
    replace_file,
    wait_for,
    write_file,
)
from gpumon.config.server_receivers import receiver_marks
from gpumon.config.settings import Settings
from gpumon.config.shared import SERVICE_FILE, system_path
from gpumon.model.errors import Failure

JOIN_FILE = f"{FOLDER}/join.env"
START_SECONDS = 180
_PASSWORD_FILE = f"{SERVER_FOLDER}/pages.env"  # the unit names this file and this address too
_LISTENER = ("0.0.0.0", 9836)
_PASSWORD_KEY = "GPUMON_WEB_PASSWORD"


def install_steps(has_recorder: bool) -> list[Step]:
    file = SettingsFile.read(_PASSWORD_FILE)
    values = {_PASSWORD_KEY: new_password()}
    password = write_file(file.path, as_lines(values), PRIVATE, without_passwords(values))
    drop_in = units.write_unit_file(_recorder_drop_in(), packaged_file("beside-pages.conf"))
    return [
        password._replace(is_done=lambda: bool(file.get(_PASSWORD_KEY))),
        units.write_unit_file(units.unit_path(units.PAGES), packaged_file(units.PAGES)),
        *([drop_in] if has_recorder else []),
    ]


def start_steps(invitation: Invitation) -> list[Step]:
    path = system_path(JOIN_FILE)

    def write_join_file() -> None:
        complete = invitation._replace(
            authority=certificate.authority_path().read_text(),
            receivers=receiver_marks(service_settings().notify),
        )
        replace_file(path, complete.as_text(), PRIVATE)

    return [
        *units.start_steps(units.PAGES),
        Step("Prove that the pages need their password", lambda: wait_for(_check, START_SECONDS)),
        Step(
            f"Write {path} (mode {PRIVATE:o})",
            write_join_file,
            content=without_passwords(invitation.values | {"AUTHORITY": "(the certificate)"}),
        ),
    ]


def removal_steps() -> list[Step]:
    files = (_recorder_drop_in(), system_path(JOIN_FILE), system_path(_PASSWORD_FILE))
    return [*units.removal_steps(units.PAGES), *map(remove_file, files)]


def advice() -> str:
    source = SERVICE_FILE if current_value(_PASSWORD_KEY) else _PASSWORD_FILE
    return (
        f"The pages are at {_pages_settings().pages_url}\n"
        f"Their password is in {system_path(source)}; any user name will do.\n"
        f"To add a machine, copy {system_path(JOIN_FILE)} there, and run gpumon setup --join FILE."
    )


def _recorder_drop_in() -> Path:
    return units.drop_in_folder(units.RECORDER) / "gpumon-beside-pages.conf"


def _pages_settings() -> Settings:
    settings = service_settings()
    password = settings.web_password or SettingsFile.read(_PASSWORD_FILE).get(_PASSWORD_KEY)
    return replace(settings, web=settings.web or _LISTENER, web_password=password)


def _check() -> None:
    units.raise_if_stopped(units.PAGES)
    settings = _pages_settings()
    assert settings.web
    try:
        answers = [_status(settings.web, each) for each in (new_password(), settings.web_password)]
    except (OSError, http.client.HTTPException):
        raise Failure(f"The pages do not answer. {units.log_hint(units.PAGES)}") from None
    if answers != [401, 200]:
        raise Failure(
            f"Port {settings.web[1]} answers a wrong password with {answers[0]}, and the right one"
            f" with {answers[1]}. Stop any other gpumon serve. {units.log_hint(units.PAGES)}"
        )


def _status(listener: tuple[str, int], password: str | None) -> int:
    address, port = listener
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    login = base64.b64encode(f"setup:{password}".encode()).decode()
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=30)) as connection:
        connection.request("GET", "/", headers={"Authorization": f"Basic {login}"})
        return connection.getresponse().status
