"""What `gpumon top --once` prints. The interactive screen shares its headline and notes."""

import time
from collections import Counter
from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from gpumon.model.formats import UNKNOWN, counted, gib_of_total, short_duration, short_model
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point, printable
from gpumon.model.states import GpuState, held_since, shown_idle_seconds, word
from gpumon.queries.availability import Device, free_gpus, mig_instances
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.views.availability_text import availability_notes, claim_phrase
from gpumon.views.fleet_text import free_instances_text, unknown_health_reasons
from gpumon.views.terminal.cells import (
    STATE_MARKS,
    WIDE_COLUMNS,
    bar,
    drain_note,
    health_note,
    health_word,
    state_word,
)
from gpumon.views.terminal.console import UNLIMITED_COLUMNS

_NO_ANSWER = "it has stopped answering: see gpumon health, and dmesg"


def summary(hosts: Sequence[HostNow], is_simulated: bool) -> Text:
    """Returns the headline, which counts the GPUs in each state."""
    gpus = [gpu for host in hosts for gpu in host.gpus]
    counts = Counter(gpu.counted_state for gpu in gpus)
    counts[GpuState.FREE] = len(free_gpus(gpus))
    where = printable(hosts[0].name) if len(hosts) == 1 else counted(len(hosts), "host")
    line = Text.assemble((" SIMULATED ", "black on yellow"), " ") if is_simulated else Text()
    line = Text.assemble(line, (where, "bold"))
    if silent := sum(host.is_silent for host in hosts):
        line.append(f" ({silent} silent)", "bold red")
    shown = [state for state in STATE_MARKS if counts[state] or state is GpuState.FREE]
    parts = [Text(f"{counts[state]} {word(state)}", STATE_MARKS[state][1]) for state in shown]
    line = Text.assemble(line, f", {counted(len(gpus), 'GPU')}: ", Text(", ").join(parts))
    if instances := free_instances_text(gpus):
        line.append(f"; {instances}")
    return line


def gpu_lines(hosts: Sequence[HostNow], now_ns: int, width: int) -> list[Text]:
    """Returns a header, and then a line for each GPU and each MIG instance."""
    is_wide, is_one_host = width >= WIDE_COLUMNS, len(hosts) == 1
    name_width = 0 if is_one_host else _name_width(hosts, 24 if is_wide else 13)
    model_width = 18 if is_wide else 11 if is_one_host else 0
    if width >= UNLIMITED_COLUMNS:
        models = (short_model(gpu.tags.get("model", "")) for host in hosts for gpu in host.gpus)
        model_width = max([11, *map(len, models)])
        name_width = name_width and _name_width(hosts, width)
    widths = (name_width, 3, model_width, 10 if is_wide else 4, 9, 6, 7, 4, 4)
    titles = ("Host", "GPU", "Model", "Use", "GiB", "Health", "State", "Held", "Idle", "Owner")
    lines = [_line([Text(title, "bold") for title in titles], widths)]
    for host in hosts:
        name = Text(short_host_name(host.name, name_width))
        if not host.gpus:
            lines.append(_line([name, why_no_gpus(host, now_ns)], widths[:1]))
        for gpu in host.gpus:
            lines.append(_line([name, *_gpu_cells(gpu, now_ns / SECOND, is_wide)], widths))
            for instance in mig_instances(gpu):
                lines.append(_line([Text(), *_instance_cells(instance)], widths))
    return lines


def problem_lines(hosts: Sequence[HostNow]) -> list[Text]:
    lines = []
    for host in hosts:
        if host.health:
            lines.append(health_note(host.name, host.health, host.fields["host_health_reason"]))
        for gpu in (gpu for gpu in host.gpus if gpu.health or _is_down_for_no_reason(gpu)):
            reason = gpu.fields.get("health_reason", "") if gpu.health else _NO_ANSWER
            lines.append(health_note(f"{host.name} GPU {gpu.tags.get('gpu')}", gpu.health, reason))
        if host.is_silent and host.ahead_ns:
            lines.append(health_note(host.name, None, host.clock_reason))
        lines += [health_note(name, None, why) for name, why in unknown_health_reasons(host)]
        for gpu in (gpu for gpu in host.gpus if gpu.is_drained):
            lines.append(drain_note(f"{host.name} GPU {gpu.tags.get('gpu')}", gpu.fields))
        lines += [Text(note, "yellow") for note in availability_notes(host, time.time())]
    lines += [Text(note, "dim") for host in hosts for note in host.notes]
    return [Text(printable(line.plain), line.style) for line in lines]


def clipped(lines: Sequence[Text]) -> Group:
    """Cuts long lines at the edge of the screen instead of wrapping them."""
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def legend() -> Text:
    return Text("  ").join(
        Text.assemble(mark, (f" {word(state)}", "dim")) for state, mark in STATE_MARKS.items()
    )


def _gpu_cells(gpu: GpuNow, now_seconds: float, is_wide: bool) -> list[Text]:
    use = gpu.fields.get("utilization_percent")
    since, idle = held_since(gpu.holders), shown_idle_seconds(gpu.holders, now_seconds)
    return [
        Text(gpu.tags.get("gpu", UNKNOWN)),
        Text(short_model(gpu.tags.get("model", UNKNOWN))),
        bar(use, f" {use or 0:3.0f}%" if is_wide else f"{use or 0:3.0f}%", 5 if is_wide else 0),
        _memory(gpu.fields),
        health_word(gpu.fields),
        state_word(gpu.state),
        Text("" if since is None else short_duration(now_seconds - since)),
        Text("" if idle is None else short_duration(idle), "yellow"),
        _owner(gpu.holders) or Text(claim_phrase(gpu.fields, now_seconds), "magenta"),
    ]


def _instance_cells(instance: Device) -> list[Text]:
    return [
        Text(instance.number.lstrip("0123456789"), "dim"),  # the GPU's index is in the line above
        Text(instance.model),
        Text(),
        _memory(instance.fields),
        Text(),
        state_word(instance.state),
        *(Text(), Text()),
        _owner(instance.holders),
    ]


def _memory(fields: Fields) -> Text:
    return Text(gib_of_total(fields.get("memory_used_bytes"), fields.get("memory_total_bytes")))


def _owner(holders: list[Point]) -> Text:
    if not holders:
        return Text()
    others = f" +{len(holders) - 1}" if len(holders) > 1 else ""
    user, command = (holders[0].tag(name) or "" for name in ("user", "command"))
    return Text.assemble(user, (others, "bold"), (f" {command}", "dim"))


def _is_down_for_no_reason(gpu: GpuNow) -> bool:
    return not gpu.fields["up"] and (gpu.health is not None or "health_reason" not in gpu.fields)


def why_no_gpus(host: HostNow, now_ns: int) -> Text:
    if host.is_silent and host.ahead_ns:
        return Text("SILENT, or its clock is ahead", "bold red")
    if host.is_silent:
        return Text(f"SILENT for {short_duration((now_ns - host.seen_ns) / SECOND)}", "bold red")
    return Text("no GPU is being read", "yellow")


def _name_width(hosts: Sequence[HostNow], max_width: int) -> int:
    return min(max_width, max(4, *(len(host.name) for host in hosts)))


def short_host_name(name: str, width: int) -> str:
    """Drops the domain and then the start of a name, because host names differ at their end."""
    name = name if len(name) <= width else name.partition(".")[0]
    return name if len(name) <= width else f"…{name[1 - width :]}"


def _line(cells: Sequence[Text], widths: Sequence[int]) -> Text:
    """Joins cells. The last cell takes the rest of the line, and a width of 0 hides a cell."""
    line = Text()
    for cell, width in zip(cells, widths, strict=False):
        if not width:
            continue
        if (room := width - cell.cell_len) < 0:
            cell = cell.copy()
            cell.truncate(width, overflow="ellipsis", pad=True)
        line.append_text(cell).append(" " * (1 + max(0, room)))
    line.append(cells[-1]).rstrip()
    return line
