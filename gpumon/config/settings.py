"""Merges the arguments, the environment and the settings files into one frozen Settings."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote

from gpumon.config import envfile, parsing
from gpumon.config.options import Option, OptionValues
from gpumon.config.origins import Origin, OriginKind, RawSettings, origin_sentence
from gpumon.config.reading import read_raw_settings
from gpumon.config.shared import system_path
from gpumon.config.tags import merge_tags
from gpumon.model.errors import Failure, UsageError
from gpumon.model.points import Labels, Tags, make_tags

SERVICE_FOLDER = "/var/lib/gpumon"
LOGIN_REMEDY = "Check the user name and the password or token."


class Endpoint(NamedTuple):
    """A database server, a database on it, and the login for it."""

    url: str
    database: str
    username: str | None
    password: str | None
    token: str | None
    ca_cert: Path | None
    proxy: SplitResult | None = None
    # Sentences for errors. They say where the settings came from.
    login_remedy: str = LOGIN_REMEDY
    login_origin: str = ""
    address_origin: str = ""
    database_origin: str = ""

    def __repr__(self) -> str:
        """The names of the daemon's state files are made from this text, so it must not change."""
        return f"{self.url} (database {self.database})"


@dataclass(frozen=True, repr=False)
class Settings(OptionValues):
    tags: Tags = ()
    password_hint: str | None = None  # advice on quoting, for when the password is refused
    service_folder: Path | None = None  # the state folder of this machine's own daemon
    origins: Mapping[str, Origin] = field(default_factory=dict)  # of each setting that was given
    mistakes: Mapping[str, str] = field(default_factory=dict)  # why a setting was left out

    def refuse_mistakes(self, *names: str) -> None:
        """Raises UsageError if one of these settings was left out for its wrong value."""
        for name in names:
            if name in self.mistakes:
                raise UsageError(self.mistakes[name])

    @property
    def labels(self) -> Labels:
        """The series name and the tags that a store adds to every point."""
        if self.demo:
            return Labels(f"{self.series_name}_demo", (("host", "demo"), *self.tags))
        host = make_tags({"host": self.hostname}) or make_tags({"host": os.uname().nodename})
        return Labels(self.series_name, (*host, *self.tags))

    @property
    def state_folder(self) -> Path:
        if self.state_dir:
            return self.state_dir
        from platformdirs import user_state_path

        try:
            # Cluster nodes share a home folder, and SQLite's locks do not work across machines.
            return user_state_path("gpumon") / os.uname().nodename
        except RuntimeError:
            raise UsageError("This user has no home folder. Set HOME or --state_dir.") from None

    @property
    def endpoint(self) -> Endpoint | None:
        """The server that points go to, or None if they go to the local history."""
        if not self.host and not self.database:
            return None
        url = self.host or parsing.address("localhost")
        port = url.port or self.port or (None if url.scheme else parsing.DEFAULT_PORTS[""])
        if self.is_argument("port"):
            port = self.port
        name = parsing.host_name(url)
        path = quote(url.path.rstrip("/"), safe="/%:")
        return Endpoint(
            f"{url.scheme or 'http'}://{name}{f':{port}' if port else ''}{path}",
            self.database or parsing.DEFAULT_DATABASE,
            unquote(url.username or "") if self._is_in_url("username") else self.username,
            unquote(url.password or "") if self._is_in_url("password") else self.password,
            None if self._overrides("password", "token") else self.token,
            self.ca_cert,
            self.proxy,
            " ".join(filter(None, (LOGIN_REMEDY, self._login_origin(), self.password_hint))),
            self._login_origin(),
            self._address_origin(),
            self.origin_of("database") or "No database is set, so gpumon uses the default.",
        )

    @property
    def pages_url(self) -> str | None:
        """The URL of the web pages, with a final slash, or None if no pages are configured."""
        if self.web_url:
            return self.web_url.geturl().rstrip("/") + "/"
        if not self.web:
            return None
        address, port = self.web
        name = os.uname().nodename if address in ("0.0.0.0", "::") else address
        return f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"

    @property
    def has_shared_login(self) -> bool:
        """Whether the server, the database and the login come only from the machine's file."""
        names = ("host", "database", "username", "password", "token")
        kinds = {self.origins[name].kind for name in names if name in self.origins}
        return bool(self.endpoint) and kinds <= {OriginKind.MACHINE_FILE}

    def comes_from(self, name: str, kind: OriginKind) -> bool:
        """Returns whether the named setting was given, and in that kind of place."""
        return name in self.origins and self.origins[name].kind is kind

    def is_argument(self, name: str) -> bool:
        return self.comes_from(name, OriginKind.ARGUMENT)

    def is_for_gpumon(self, name: str) -> bool:
        """Returns whether the setting was given as an argument, or with a GPUMON_ key."""
        origin = self.origins.get(name)
        return origin is not None and (self.is_argument(name) or envfile.is_own_key(origin.key))

    def origin_of(self, *names: str) -> str:
        """Returns a sentence that says where these settings came from, if any was given."""
        return origin_sentence({name: self.origins.get(name) for name in names})

    def login_part_origin(self, name: str) -> Origin | None:
        """Returns the origin of the user name or the password, which the host's URL may have."""
        return self.origins.get("host" if self._is_in_url(name) else name)

    @contextlib.contextmanager
    def naming_origin(self, *names: str) -> Iterator[None]:
        """Adds the origin of these settings to the message of an error in the block."""
        try:
            yield
        except (UsageError, Failure) as error:
            error.args = (f"{error} {self.origin_of(*names)}".rstrip(),)
            raise

    def _is_in_url(self, name: str) -> bool:
        """Returns whether the URL has this part of the login, and no argument overrides it."""
        return bool(getattr(self.host, name, None)) and not self._overrides(name, "host")

    def _login_origin(self) -> str:
        if self.token and not self._overrides("password", "token"):
            return self.origin_of("token")
        origins = {name: self.login_part_origin(name) for name in ("username", "password")}
        return origin_sentence(origins) or "No login is set for this server."

    def _address_origin(self) -> str:
        is_port_in_host = self.host and self.host.port and not self.is_argument("port")
        origins = self.origin_of("host", *([] if is_port_in_host else ["port"]), "proxy", "ca_cert")
        if self.host:
            return origins
        return f"{self.origin_of('database')} With no host, it is on localhost. {origins}".strip()

    def _overrides(self, name: str, other: str) -> bool:
        return self.is_argument(name) and not self.is_argument(other)


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}

COST_OPTIONS = ("price", "gpu_hour_price", "prices", "currency")
PRICE_OPTIONS = (*COST_OPTIONS, "co2_grams_per_kwh", "pue")
BILLING_OPTIONS = (*PRICE_OPTIONS, "projects", "budgets")
FILE_OPTIONS = ("prices", "projects", "budgets")
# Recording needs none of these. A wrong value in the environment or in a file is left out, and
# stops only what needs that setting.
EXTRA_OPTIONS = (
    *BILLING_OPTIONS,
    *("notify", "alert_rules", "weekly_digest", "web", "web_url", "prometheus", "visdom", "scrape"),
)
SECRETS = ("password", "token", "web_password", "notify")


def load_settings(
    arguments: Mapping[str, object] = {},
    tags: Mapping[str, object] = {},
    env_file: str | Path | None = None,
    argument_name: Callable[[str], str] = "--{}".format,
) -> Settings:
    """Merges the arguments, the environment, .env and the machine's file, in that order of rank.

    An argument that is None counts as not given. For error messages, `argument_name` turns the
    name of a setting into the name that the user types.
    """
    raw = read_raw_settings([*OPTIONS, "tag"], arguments, env_file, argument_name)
    values, mistakes = _parse_values(raw)
    service_folder = system_path(SERVICE_FOLDER)
    if "state_dir" in raw and raw["state_dir"].origin.kind is OriginKind.MACHINE_FILE:
        # This is the service's folder. Each user keeps a state folder of their own.
        service_folder = values.pop("state_dir")
        del raw["state_dir"]
    settings = Settings(
        **values,
        tags=merge_tags(raw.get("tag"), tags, argument_name),
        service_folder=service_folder,
        password_hint=envfile.quoting_hint(raw["password"].origin) if "password" in raw else None,
        origins={name: origin for name, (_, origin) in raw.items()},
        mistakes=mistakes,
    )
    _check_combinations(settings)
    _check_login(settings)
    return settings


def _parse_values(raw: RawSettings) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the settings' values, and a message for each wrong one of EXTRA_OPTIONS."""
    values, mistakes = {}, {}
    for name, (text, origin) in raw.items():
        try:
            if name in OPTIONS:
                is_shared = name in FILE_OPTIONS and origin.kind is OriginKind.MACHINE_FILE
                values[name] = origin.parse(_whole_path if is_shared else OPTIONS[name].parse, text)
        except UsageError as error:
            if name not in EXTRA_OPTIONS or origin.kind is OriginKind.ARGUMENT:
                raise
            mistakes[name] = str(error)
    return values, mistakes


def _whole_path(text: str) -> Path:
    """Users and services have different working folders and home folders."""
    if not os.path.isabs(text):
        raise ValueError(f"{text!r} is not a whole path; write it like /etc/gpumon/NAME.csv")
    return parsing.path(text)


def _check_combinations(settings: Settings) -> None:
    """Refuses arguments that contradict each other or would have no effect."""
    both_given = settings.is_argument("host") and settings.is_argument("port")
    if both_given and settings.host and settings.host.port not in (None, settings.port):
        raise UsageError(
            f"The host says port {settings.host.port}, but the port is {settings.port}."
            f" Give only one of them. {settings.origin_of('host', 'port')}"
        )
    if settings.is_argument("retention_duration") and not settings.endpoint:
        raise UsageError(
            f"{settings.origins['retention_duration']} applies to InfluxDB. Name a server, or"
            " leave it out."
        )
    if settings.is_argument("dcgm_names") and not settings.prometheus:
        raise UsageError("--dcgm_names adds to --prometheus. Give that too, as in 0.0.0.0:9400.")
    if settings.is_argument("weekly_digest") and not settings.notify:
        remedy = settings.mistakes.get("notify") or "Give --notify, or GPUMON_NOTIFY."
        raise UsageError(f"--weekly_digest has no one to send to. {remedy}")


def _check_login(settings: Settings) -> None:
    if settings.token and not (settings.token.isascii() and settings.token.isprintable()):
        raise UsageError(
            f"{settings.origins['token']}: the token is not printable ASCII text. Copy it again."
        )
    endpoint = settings.endpoint
    for name in ("username", "password") if endpoint else ():
        if not str(getattr(endpoint, name)).isprintable():
            origin, remedy = settings.login_part_origin(name), settings.password_hint
            raise UsageError(
                f"{origin}: the {name} is not printable UTF-8 text. {remedy or 'Type it again.'}"
            )
