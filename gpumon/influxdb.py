"""Logs the GPUs to InfluxDB during a block of code."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import gpumon.storage.influx.delivery  # noqa: F401 (see import_client below)
from gpumon.config.settings import SECRETS, load_settings
from gpumon.config.tags import names_secret
from gpumon.library.context import Watched, recording
from gpumon.model.errors import UsageError
from gpumon.storage.influx.client import import_client
from gpumon.storage.influx.writer import InfluxWriter

__all__ = ["log_context"]


@contextlib.contextmanager
def log_context(
    ip_or_url: str | None = None,
    username: str | None = None,
    password: str | None = None,
    database: str | None = None,
    series_name: str | None = None,
    port: int | str | None = None,
    polling_interval: float | str | None = None,
    retention_duration: str | None = None,
    *,
    token: str | None = None,
    ca_cert: str | Path | None = None,
    hostname: str | None = None,
    legacy_fields: bool | None = None,
    env_file: str | Path | None = None,
    **tags: object,
) -> Iterator[Watched]:
    """Writes every GPU's readings to InfluxDB until the block ends.

    A setting that is not given comes from the environment, then from .env. While the server is
    down, points wait on disk.

    Args:
        ip_or_url: The server: a name, name:port or a URL.
        username, password, token: The login, or an API token in its place.
        database: Default: gpudb. It is created if it is missing.
        series_name: The name and prefix of the measurements. Default: gpu_measurements.
        port: Default: 8086, or the URL's.
        polling_interval: Seconds between samples, or a duration such as "5s". Default: 1.
        retention_duration: Such as "30d". The database then deletes all older data.
        ca_cert: A PEM file of the CA that signed the server.
        hostname: The host tag. Default: this machine's name.
        legacy_fields: Also write gpu_monitor's six fields and its GPU tag.
        env_file: A file to read in place of .env.
        **tags: Extra tags on every point. A keyword that names a secret is refused.

    Yields:
        An object with the block's `energy_joules`, and its `problems`.

    Example:
        with gpumon.influxdb.log_context("localhost", "admin", "pw", "gpudb", experiment="a"):
            train()
    """
    if secret := next((key for key in tags if key in SECRETS or names_secret(key)), None):
        raise UsageError(
            f"There is no parameter {secret!r}, and as a tag it would put a secret on every point."
            " For the server's login, give password or token. If it is no secret, rename the tag."
        )
    arguments = {
        "host": ip_or_url,
        "username": username,
        "password": password,
        "database": database,
        "series_name": series_name,
        "port": port,
        "polling_interval": polling_interval,
        "retention_duration": retention_duration,
        "token": token,
        "ca_cert": ca_cert,
        "hostname": hostname,
        "legacy_fields": legacy_fields,
    }
    settings = load_settings(arguments, tags, env_file, _parameter_name)
    if not settings.endpoint:
        raise UsageError(
            "No InfluxDB server is named. Give ip_or_url, or set GPUMON_HOST in the environment"
            " or in .env."
        )
    # Import now, and not later on the sending thread. A child process that is forked during an
    # import inherits the import's lock, and can never import that module.
    import_client()
    watched, store = Watched(), InfluxWriter(settings, settings.endpoint)
    with recording(settings, store, watched, settings.flush_interval):
        yield watched


def _parameter_name(setting: str) -> str:
    return {"host": "ip_or_url", "tag": "tags"}.get(setting, setting)
