"""Declares each option once: its default, its parser and its help."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from gpumon.config import parsing


class Option(NamedTuple):
    parse: Callable[[str], Any]
    metavar: str | None  # None for a flag
    help: str


def _option(default: Any, parse: Callable[[str], Any], metavar: str | None, text: str) -> Any:
    return field(default=default, metadata={"option": Option(parse, metavar, text)})


@dataclass(frozen=True, repr=False)
class OptionValues:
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
        None, parsing.retention, "DURATION", "Make the database delete all older data."
    )
    duration: float | None = _option(
        None, parsing.duration, "DURATION", "Stop this long after the first sample."
    )
    hostname: str | None = _option(None, str, "NAME", "The host tag. Default: this machine's.")
    gpus: frozenset[str] = _option(
        frozenset(), parsing.gpus, "LIST", "NVML indices or UUIDs, like 0,1. Default: all."
    )
    no_owners: bool = _option(False, parsing.flag, None, "Keep no user, command, job or PID.")
    profile: bool = _option(False, parsing.flag, None, "Find the code in which the GPUs wait.")
    scrape: SplitResult | None = _option(
        None, parsing.metrics_page, "URL", "Count tokens on this inference server's metrics page."
    )
    legacy_fields: bool = _option(
        False, parsing.flag, None, "Also write gpu_monitor's six fields and GPU tag."
    )
    state_dir: Path | None = _option(
        None, parsing.path, "FOLDER", "Holds the spool and the local history."
    )
    spool_limit: int = _option(
        1_000_000_000, parsing.size, "SIZE", "Largest backlog on disk. Default: 1GB."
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
        None, str, "TEXT", "Visitors must give this. Safer as GPUMON_WEB_PASSWORD."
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
    weekly_digest: bool = _option(
        False, parsing.flag, None, "With --notify, send a digest of last week each Monday."
    )
    price: float | None = _option(None, parsing.price, "NUMBER", "Price of one kWh.")
    gpu_hour_price: tuple[tuple[str, float], ...] | None = _option(
        None, parsing.hourly_prices, "PRICES", "Price of one GPU-hour: 2, or H100=2.5,other=1."
    )
    prices: Path | None = _option(
        None, parsing.path, "FILE", "CSV of prices, with the days from which they hold."
    )
    currency: str | None = _option(
        None, parsing.currency, "SIGN", "Shown with each cost, like EUR or $."
    )
    projects: Path | None = _option(
        None, parsing.path, "FILE", "CSV that gives each user's project."
    )
    budgets: Path | None = _option(
        None, parsing.path, "FILE", "CSV of budgets, in GPU-hours or money."
    )
    co2_grams_per_kwh: float | None = _option(
        None, parsing.grams, "NUMBER", "Also give energy as CO2, by this factor."
    )
    pue: float | None = _option(None, parsing.pue, "NUMBER", "Multiplies the CO2. Default: 1.")
    demo: bool = _option(False, parsing.flag, None, "Use simulated GPUs, in a series of their own.")
    quiet: bool = _option(False, parsing.flag, None, "Print only warnings and errors.")
    debug: bool = _option(False, parsing.flag, None, "Also print details for a bug report.")
