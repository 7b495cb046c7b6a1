"""Points this machine's settings at a server."""

import contextlib
import time
from collections.abc import Callable

from gpumon.commands.setup import units
from gpumon.commands.setup.join_file import Invitation
from gpumon.commands.setup.settings_files import (
    FIRST_LINES,
    FOLDER,
    SettingsFile,
    service_settings,
    users_settings,
    without_passwords,
)
from gpumon.commands.setup.steps import (
    PRIVATE,
    PUBLIC,
    Step,
    remove_empty_folder,
    remove_file,
    replace_file,
    wait_for,
    write_file,
)
from gpumon.config import server_receivers
from gpumon.config.settings import BILLING_OPTIONS, OPTIONS, Settings
from gpumon.config.shared import MACHINE_FILE, SERVICE_FILE, system_path
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import HOUR, Period
from gpumon.queries.agents import newest_agents
from gpumon.storage.choice import open_reader

AUTHORITY_FILE = f"{FOLDER}/ca.pem"
ARRIVAL_SECONDS = 180


def _keys(*names: str) -> set[str]:
    return {f"GPUMON_{name.upper()}" for name in names}


_OWN_KEYS = _keys("host", "ca_cert", "database", "username", "password") | {server_receivers.KEY}
# These belong to an earlier server. The login that only writes cannot set a retention.
_EARLIER_KEYS = _keys("port", "token", "proxy", "retention_duration") | {
    *("INFLUXDB_DB", "INFLUXDB_USER", "INFLUXDB_USER_PASSWORD", "IP_OR_URL")
}
_SERIES_KEY = "GPUMON_SERIES_NAME"
_KEYS_FOR_USERS = _keys(*BILLING_OPTIONS, "hostname", "state_dir")
_PAGES_KEYS = _keys("web", "web_password", "notify")


def is_connected() -> bool:
    """Returns whether setup has pointed this machine at a server, even at its own."""
    return SettingsFile.read(MACHINE_FILE).get("GPUMON_CA_CERT") == str(system_path(AUTHORITY_FILE))


def current_value(key: str) -> str | None:
    return SettingsFile.read(SERVICE_FILE).get(key) or SettingsFile.read(MACHINE_FILE).get(key)


def current_setting(name: str, default: str) -> str:
    """Returns the service's database or series name, even if other settings are wrong."""
    key = f"GPUMON_{name.upper()}"
    try:
        return str(OPTIONS[name].parse(current_value(key) or default))
    except ValueError as error:
        raise UsageError(f"{key} in the settings files: {error}.") from None


def settings_steps(
    url: str, invitation: Invitation, authority: Callable[[], str], is_server: bool
) -> list[Step]:
    """Returns the steps that give users the reader's login, and the service the writer's."""
    public, private = SettingsFile.read(MACHINE_FILE), SettingsFile.read(SERVICE_FILE)
    steps = [] if is_connected() else [*_backup_steps(public), *_backup_steps(private)]
    dropped = _EARLIER_KEYS | (
        set() if is_server else _keys("web")
    )  # pages need a login that reads
    for_users = {
        "GPUMON_HOST": url,
        "GPUMON_CA_CERT": str(system_path(AUTHORITY_FILE)),
        "GPUMON_DATABASE": invitation.database,
        _SERIES_KEY: invitation.series_name,
        **invitation.reader.values,
    }
    for_service = invitation.writer.values
    if invitation.receivers:
        for_service[server_receivers.KEY] = invitation.receivers

    def is_secret(key: str | None) -> bool:
        if key in for_users:
            return False
        if public.is_private:  # as in 0.1, so any line may be a secret, and even a comment
            return key not in _KEYS_FOR_USERS
        return is_server and key in _PAGES_KEYS

    misplaced = (_OWN_KEYS | {_SERIES_KEY}) - for_service.keys()
    private = private.with_entries_of(public.only(is_secret))
    private = private.only(lambda key: key not in dropped | misplaced).with_values(for_service)
    public = public.only(lambda key: key not in dropped and not is_secret(key)).with_values(
        for_users
    )
    path = system_path(AUTHORITY_FILE)
    return [
        *steps,
        Step(
            f"Write {path} (mode {PUBLIC:o})",
            lambda: replace_file(path, authority(), PUBLIC),
            lambda: path.exists() and path.read_text() == authority(),
        ),
        write_file(private.path, private.text, PRIVATE, _with_other_lines(for_service)),
        write_file(public.path, public.text, PUBLIC, _with_other_lines(for_users)),
    ]


def arrival_step() -> Step:
    """Returns the step that waits until a user can read a new point of this machine."""
    since_ns = time.time_ns()

    def check() -> None:
        units.raise_if_stopped(units.RECORDER)
        host = service_settings().labels.host
        with contextlib.closing(open_reader(users_settings(), host, timeout=30)) as reader:
            if not newest_agents(reader, Period(since_ns, time.time_ns() + HOUR)):
                raise Failure(
                    f"No point of the host {host} arrives. `systemctl cat {units.RECORDER}` shows"
                    f" what may override the settings, or {units.log_hint(units.RECORDER)}"
                )

    return Step(
        "Wait for this machine's points in the store", lambda: wait_for(check, ARRIVAL_SECONDS)
    )


def removal_steps() -> list[Step]:
    """Takes setup's lines out of the settings files. The data's series name stays."""
    steps, own_keys = [], _OWN_KEYS if is_connected() else set()
    for name in (SERVICE_FILE, MACHINE_FILE):
        file = SettingsFile.read(name)
        rest = file.only(lambda key: key not in own_keys)
        default_series = f"{_SERIES_KEY}={Settings.series_name}\n"
        if not rest.text.replace(FIRST_LINES[name], "").replace(default_series, "").strip():
            steps += [remove_file(file.path)]
        elif rest != file:
            mode, shown = file.path.stat().st_mode & 0o777, "(without the server and its login)"
            steps += [write_file(file.path, rest.text, mode, shown)]
    return [
        *steps,
        remove_file(system_path(AUTHORITY_FILE)),
        remove_empty_folder(system_path(FOLDER)),
    ]


def _with_other_lines(values: dict[str, str]) -> str:
    return without_passwords(values) + "(and the other settings that were there)"


def _backup_steps(file: SettingsFile) -> list[Step]:
    """Saves a file from which setup takes settings away."""
    if not file.keys & (_OWN_KEYS | _EARLIER_KEYS | {_SERIES_KEY, "GPUMON_WEB"}):
        return []
    copy = file.path.with_name(f"{file.path.name}.before-setup")
    return [write_file(copy, file.text, PRIVATE, shown="")._replace(is_done=copy.exists)]
