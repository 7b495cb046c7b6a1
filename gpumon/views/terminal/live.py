"""The daemon's live table."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.console import Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from gpumon.config.settings import Settings
from gpumon.model.catalogue import AGENT, GPU, HOST, PROCESS
from gpumon.model.events import EventKind, is_health_change
from gpumon.model.formats import short_duration, short_model, short_size
from gpumon.model.gpus import gpu_id
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import GpuState, Health, state_of, word
from gpumon.outputs.latest import Latest, Snapshot
from gpumon.storage.store import Status

WIDE = 110  # columns from which the model and longer bars fit
_LEVELS = "▁▂▃▄▅▆▇█"
_UNKNOWN = Text("-", "dim")


def is_in_background() -> bool:
    """As after `gpumon &`, where a table would draw over whatever the user does next."""
    try:
        return os.tcgetpgrp(sys.stdout.fileno()) != os.getpgrp()
    except OSError:  # not this session's terminal
        return False


@contextlib.contextmanager
def live_screen(
    settings: Settings, latest: Latest, statuses: Callable[[], list[Status]]
) -> Iterator[Callable[[], None]]:
    """Yields the function that draws the table."""
    title = Text(f"gpumon on {settings.labels.host}", "bold")
    if settings.demo:
        title.append(" ").append(" SIMULATED GPUs ", "black on yellow")

    def refresh() -> None:
        if latest.snapshot.tick and not is_in_background():
            parts = (latest.snapshot, latest.trends, statuses(), live.console.width)
            live.update(live_view(title, *parts), refresh=True)

    # A terminal that has gone away must not keep the last points from being stored.
    with (
        contextlib.suppress(OSError),
        Live(auto_refresh=False, redirect_stderr=sys.stderr.isatty()) as live,
    ):
        yield refresh


def live_view(
    title: Text,
    snapshot: Snapshot,
    trends: Mapping[Tags, Sequence[float | None]],
    statuses: Sequence[Status],
    width: int,
) -> Group:
    gpus = sorted(snapshot.of(GPU), key=lambda gpu: int(gpu.tag("gpu") or 0))
    events = [each for each in snapshot.events if not is_health_change(each)]
    return Group(
        Text.assemble(title, "  ", _host_summary(snapshot)),
        _gpu_table(gpus, snapshot.of(PROCESS), trends, width >= WIDE)
        if gpus
        else Text("No GPU is being read.", "yellow"),
        *_health_notes(gpus, snapshot.of(AGENT)),
        *(_event_note(event) for event in events[-2:]),
        *(_status_line(status, snapshot) for status in statuses),
    )


def bar(percent: float | None, label: str, length: int) -> Text:
    if percent is None:
        return _UNKNOWN
    filled = round(length * percent / 100)
    return Text.assemble(("━" * filled, "cyan"), ("─" * (length - filled), "bright_black"), label)


def health_word(fields: Fields) -> Text:
    """The one word that matters most about a GPU."""
    if not fields["up"]:
        return Text("DOWN", "bold red")
    if fields.get("health") == Health.FAULTY:
        return Text("FAULT", "bold red")
    if fields.get("health") == Health.DEGRADED:
        return Text("hot" if fields.get("throttle_thermal") else "warn", "yellow")
    if fields.get("throttle_power_cap"):
        return Text("capped", "cyan")
    return Text("ok", "green") if "health" in fields else _UNKNOWN


def health_note(name: str, health: Health | None, reason: str) -> Text:
    return Text(f"{name}: {reason}", "red" if health == Health.FAULTY else "yellow")


def _health_notes(gpus: list[Point], agents: list[Point]) -> Iterator[Text]:
    for fields in (agent.fields for agent in agents if agent.fields.get("host_health")):
        yield health_note("This machine", fields["host_health"], fields["host_health_reason"])
    for gpu in (gpu for gpu in gpus if gpu.fields.get("health")):
        name = f"GPU {gpu.tag('gpu')}"
        yield health_note(name, gpu.fields["health"], gpu.fields["health_reason"])


def _gpu_table(
    gpus: list[Point],
    holders: list[Point],
    trends: Mapping[Tags, Sequence[float | None]],
    wide: bool,
) -> Table:
    length, trend_length = (10, 12) if wide else (5, 6)
    names = ["GPU", *(["Model"] if wide else []), "Use", "Trend", "Memory GiB", "°C", "W", "Health"]
    table = Table(
        *(Column(n, no_wrap=True, justify="right" if n in ("°C", "W") else "left") for n in names),
        Column("Held by", no_wrap=True, ratio=1),
        box=None,
        padding=(0, 2 if wide else 1, 0, 0),
        pad_edge=False,
        expand=True,
    )
    for gpu in gpus:
        fields = gpu.fields
        use = fields.get("utilization_percent")
        used, total = (fields.get(f"memory_{part}_bytes", 0) / 2**30 for part in ("used", "total"))
        table.add_row(
            gpu.tag("gpu"),
            *([Text(short_model(gpu.tag("model") or "-")[:18])] if wide else []),
            bar(use, f" {use or 0:3.0f}%", length),
            _trend(trends.get(gpu.tags, ())[-trend_length:], trend_length),
            bar(fields.get("memory_used_percent"), f" {used:4.1f}/{total:.0f}", length),
            _number(fields.get("temperature_celsius")),
            _number(fields.get("power_watts")),
            health_word(fields),
            holders_text(fields, [h for h in holders if gpu_id(h.tags) == gpu_id(gpu.tags)]),
        )
    return table


def _number(value: float | None) -> Text:
    return _UNKNOWN if value is None else Text(f"{value:.0f}")


def _trend(values: Sequence[float | None], length: int) -> Text:
    marks = (" " if value is None else _LEVELS[round(value * 7 / 100)] for value in values)
    return Text("".join(marks).ljust(length), "cyan")


def holders_text(gpu: Fields, holders: list[Point]) -> Text:
    if not holders:
        state = state_of(gpu, holders)
        return Text(word(state), "green" if state is GpuState.FREE else "dim")
    first = max(holders, key=lambda holder: holder.fields.get("memory_used_bytes", 0))
    text = Text(first.tag("user") or "")
    if len(holders) > 1:
        text.append(f" +{len(holders) - 1}", "bold")
    if idle_since := first.fields.get("idle_since_seconds"):
        text.append(f" idle {short_duration(time.time() - idle_since)}", "yellow")
    elif since := first.fields.get("held_since_seconds"):
        text.append(f" {short_duration(time.time() - since)}")
    return text.append(f" {first.tag('command')}", "dim")


def _host_summary(snapshot: Snapshot) -> Text:
    fields = next((point.fields for point in snapshot.of(HOST)), {})
    parts = (("CPU", "cpu_percent"), ("RAM", "memory_used_percent"))
    return Text("  ".join(f"{n} {fields[key]:.0f}%" for n, key in parts if key in fields), "dim")


def _event_note(event: Point) -> Text:
    clock = time.strftime("%H:%M:%S", time.localtime(event.time_ns / 1e9))
    where = f"GPU {event.tag('gpu')}: " if event.tag("kind") == EventKind.XID else ""
    return Text(
        f"{clock} {where}{event.fields['message']}", "dim", no_wrap=True, overflow="ellipsis"
    )


def _status_line(status: Status, snapshot: Snapshot) -> Text:
    line = Text(f"{status.stored:,} points stored in {status.destination}")
    if status.problem:
        line.append(f"; {short_size(status.backlog_bytes)} waiting", "yellow")
    if status.dropped:
        line.append(f"; {status.dropped:,} dropped", "red")
    if missed := sum(agent.fields["missed_ticks"] for agent in snapshot.of(AGENT)):
        line.append(f"; {missed:,} ticks missed", "yellow")
    return line.append(f"\n{status.problem}", "yellow") if status.problem else line
