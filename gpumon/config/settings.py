"""Arguments, the environment and .env become one frozen Settings."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote

from gpumon.config import envfile, parsing, shared
from gpumon.config.shared import system_path
from gpumon.model.errors import UsageError
from gpumon.model.points import Labels, Tags, make_tags

ARGUMENT = "argument"
SERVICE_FOLDER = "/var/lib/gpumon"
LOGIN_REMEDY = "Check the user name and the password or token."
MAX_TAGS = 24  # VictoriaMetrics silently drops a point with over 30 to 40 labels, ours included


class Option(NamedTuple):
    parse: Callable[[str], Any]
    metavar: str | None  # None for a flag
    help: str


def _option(default: Any, parse: Callable[[str], Any], metavar: str | None, text: str) -> Any:
    return field(default=default, metadata={"option": Option(parse, metavar, text)})


class Endpoint(NamedTuple):
    """An InfluxDB database and the way in."""

    url: str
    database: str
    username: str | None
    password: str | None
    token: str | None
    ca_cert: Path | None
    proxy: SplitResult | None = None
    login_remedy: str = LOGIN_REMEDY

    def __repr__(self) -> str:
        return f"{self.url} (database {self.database})"


@dataclass(frozen=True, repr=False)
class Settings:
    host: SplitResult | None = _option(
        None, parsing.address, "HOST", "The server: a name, name:port or a URL."
    )
    username: str | None = _option(None, str, "NAME", "User on the server.")
    password: str | None = _option(None, str, "TEXT", "Safer as GPUMON_PASSWORD: ps shows this.")
    token: str | None = _option(None, str.strip, "TEXT", "API token, in place of the password.")
    database: str | None = _option(None, parsing.database, "NAME", "Default: gpudb.")
    port: int | None = _option(None, parsing.port, "PORT", "Default: 8086, or the URL's.")
    ca_cert: Path | None = _option(
        None, parsing.existing_file, "FILE", "PEM file of the CA that signed the server."
    )
    proxy: SplitResult | None = _option(
        None, parsing.address, "URL", "Reach the server through this HTTP proxy."
    )
    series_name: str = _option(
        "gpu_measurements", parsing.series_name, "NAME", "Default: gpu_measurements."
    )
    polling_interval: float = _option(
        1.0, parsing.duration, "DURATION", "Time between samples, down to 0.01. Default: 1s."
    )
    flush_interval: float = _option(
        5.0, parsing.duration, "DURATION", "Time between writes. Default: 5s."
    )
    retention_duration: float | None = _option(
        None, parsing.retention, "DURATION", "Make the database delete all that is older."
    )
    duration: float | None = _option(
        None, parsing.duration, "DURATION", "Stop this long after the first sample."
    )
    hostname: str | None = _option(None, str, "NAME", "The host tag. Default: this machine's.")
    gpus: frozenset[str] = _option(
        frozenset(), parsing.gpus, "LIST", "NVML indices or UUIDs, like 0,1. Default: all."
    )
    no_owners: bool = _option(False, parsing.flag, None, "Keep no user, command, job or PID.")
    legacy_fields: bool = _option(
        False, parsing.flag, None, "Also write gpu_monitor's six fields and GPU tag."
    )
    state_dir: Path | None = _option(
        None, parsing.path, "FOLDER", "Holds the spool and the local history."
    )
    spool_limit: int = _option(
        1_000_000_000, parsing.size, "SIZE", "Most backlog to keep on disk. Default: 1GB."
    )
    history_limit: int | None = _option(
        None, parsing.size, "SIZE", "Largest size of the local history. Default: 2GB."
    )
    csv: Path | None = _option(None, parsing.path, "FILE", "Also append GPU readings to FILE.")
    prometheus: tuple[str, int] | None = _option(
        None, parsing.listener, "[ADDRESS:]PORT", "Also serve the current values to Prometheus."
    )
    dcgm_names: bool = _option(
        False, parsing.flag, None, "With --prometheus, also serve dcgm-exporter's metrics."
    )
    job_mapping_dir: Path | None = _option(
        None, parsing.path, "FOLDER", "dcgm-exporter's folder that says which job has each GPU."
    )
    visdom: SplitResult | None = _option(
        None, parsing.address, "URL", "Also draw live charts on this Visdom server."
    )
    web: tuple[str, int] | None = _option(
        None, parsing.listener, "[ADDRESS:]PORT", "Also serve the pages of gpumon serve."
    )
    web_password: str | None = _option(
        None, str, "TEXT", "Ask it of each visitor. Safer as GPUMON_WEB_PASSWORD."
    )
    web_open: bool = _option(False, parsing.flag, None, "Let other machines in with no password.")
    web_hide_owners: bool = _option(False, parsing.flag, None, "Show no user, command or job.")
    web_url: SplitResult | None = _option(
        None, parsing.web_address, "URL", "Where people reach the pages, as behind a proxy."
    )
    notify: tuple[str, ...] = _option(
        (), parsing.receivers, "URL", "Send messages to this Apprise URL. May be repeated."
    )
    alert_rules: tuple[tuple[str, float | None], ...] = _option(
        (), parsing.rule_changes, "LIST", "Like held-but-idle=3h,gpu-degraded=off."
    )
    price: float | None = _option(None, parsing.price, "NUMBER", "Price of one kWh.")
    gpu_hour_price: tuple[tuple[str, float], ...] | None = _option(
        None, parsing.hourly_prices, "PRICES", "Of one GPU-hour: 2, or H100=2.5,other=1."
    )
    co2_grams_per_kwh: float | None = _option(
        None, parsing.grams, "NUMBER", "Also give energy as CO2, by this factor."
    )
    pue: float | None = _option(None, parsing.pue, "NUMBER", "Multiplies the CO2. Default: 1.")
    demo: bool = _option(False, parsing.flag, None, "Use simulated GPUs, in a series of their own.")
    quiet: bool = _option(False, parsing.flag, None, "Print only warnings and errors.")
    debug: bool = _option(False, parsing.flag, None, "Also print details for a bug report.")
    tags: Tags = ()
    password_hint: str | None = None
    service_folder: Path | None = None  # the state folder of this machine's own daemon
    origins: Mapping[str, str] = field(default_factory=dict)  # where each given setting came from

    @property
    def labels(self) -> Labels:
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
        """Where points go; None means the local history."""
        if not self.host and not self.database:
            return None
        url = self.host or parsing.address("localhost")
        port = url.port or self.port or (None if url.scheme else 8086)
        if self.origins.get("port") == ARGUMENT:
            port = self.port
        name = parsing.host_name(url)
        path = quote(url.path.rstrip("/"), safe="/%:")
        return Endpoint(
            f"{url.scheme or 'http'}://{name}{f':{port}' if port else ''}{path}",
            self.database or "gpudb",
            self._login("username", url.username),
            self._login("password", url.password),
            None if self._overrides("password", "token") else self.token,
            self.ca_cert,
            self.proxy,
            f"{LOGIN_REMEDY} {self.password_hint}" if self.password_hint else LOGIN_REMEDY,
        )

    @property
    def pages_url(self) -> str | None:
        """With its last slash; None if no pages are known to be served."""
        if self.web_url:
            return self.web_url.geturl().rstrip("/") + "/"
        if not self.web:
            return None
        address, port = self.web
        name = os.uname().nodename if address in ("0.0.0.0", "::") else address
        return f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"

    @property
    def has_shared_login(self) -> bool:
        """Whether the way into the server is the one that everyone on this machine has."""
        names = ("host", "database", "username", "password", "token")
        origins = [self.origins[name] for name in names if name in self.origins]
        return bool(self.endpoint) and all(map(shared.is_origin, origins))

    def _login(self, name: str, in_url: str | None) -> str | None:
        is_from_url = in_url and not self._overrides(name, "host")
        return unquote(in_url or "") if is_from_url else getattr(self, name)

    def _overrides(self, name: str, other: str) -> bool:
        return self.origins.get(name) == ARGUMENT != self.origins.get(other)


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}

PRICE_OPTIONS = ("price", "gpu_hour_price", "co2_grams_per_kwh", "pue")
SECRETS = ("password", "token", "web_password", "notify")


def load_settings(
    arguments: Mapping[str, object] = {},
    tags: Mapping[str, object] = {},
    env_file: str | Path | None = None,
) -> Settings:
    """Arguments, then the environment, .env and the machine's file. None means not given."""
    names = [*OPTIONS, "tag"]
    env_file = env_file or os.environ.get("GPUMON_ENV_FILE")
    path = Path(env_file or ".env")
    found = envfile.from_file(path, names) if env_file or os.path.isfile(path) else {}
    found |= envfile.from_variables(os.environ, [*names, "env_file"])
    found |= {
        name: (str(value), ARGUMENT) for name, value in arguments.items() if value is not None
    }
    found = shared.below(found, names)
    values = {
        name: _parse(OPTIONS[name].parse, text, f"--{name}" if origin == ARGUMENT else origin)
        for name, (text, origin) in found.items()
        if name in OPTIONS
    }
    service_folder = system_path(SERVICE_FOLDER)
    if "state_dir" in found and shared.is_origin(found["state_dir"][1]):
        service_folder = values.pop("state_dir")
        del found["state_dir"]
    if "tag" in found:
        text, origin = found["tag"]
        tags = _parse(parsing.tag_pairs, filter(str.strip, text.split(",")), origin) | dict(tags)
    if len(tags) > MAX_TAGS:
        raise UsageError(f"{len(tags)} tags are too many. Give at most {MAX_TAGS}.")
    settings = Settings(
        **values,
        tags=make_tags(
            {
                _parse(parsing.tag_key, key, "--tag"): _without_login(tags[key])
                for key in sorted(tags)
            }
        ),
        service_folder=service_folder,
        password_hint=envfile.quoting_hint(found["password"][1]) if "password" in found else None,
        origins={name: origin for name, (_, origin) in found.items()},
    )
    _check(settings)
    return settings


def _without_login(value: object) -> object:
    return re.sub(r"://[^/@\s]*:[^/\s]*@", "://", value) if isinstance(value, str) else value


def _parse(parse: Callable[[Any], Any], text: object, where: str) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{where}: {error}.") from None


def _check(settings: Settings) -> None:
    both_given = settings.origins.get("host") == settings.origins.get("port") == ARGUMENT
    if both_given and settings.host and settings.host.port not in (None, settings.port):
        raise UsageError(
            f"The host says port {settings.host.port}, but the port is {settings.port}."
            " Give only one of them."
        )
    if settings.origins.get("retention_duration") == ARGUMENT and not settings.endpoint:
        raise UsageError(
            "--retention_duration applies to InfluxDB. Name a server, or leave it out."
        )
    if settings.origins.get("dcgm_names") == ARGUMENT and not settings.prometheus:
        raise UsageError("--dcgm_names adds to --prometheus. Give that too, as in 0.0.0.0:9400.")
    if settings.token and not (settings.token.isascii() and settings.token.isprintable()):
        raise UsageError("The token has characters that no token has. Copy it again.")
    if (to := settings.endpoint) and not f"{to.username}{to.password}".isprintable():
        remedy = settings.password_hint or "Type it again."
        raise UsageError(f"The login is not printable UTF-8 text. {remedy}")
