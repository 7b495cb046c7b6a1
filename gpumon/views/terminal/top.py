"""What `gpumon top` shows: a line for each GPU or for each host."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from gpumon.model.formats import counted, short_duration, short_model
from gpumon.model.points import Fields, Point
from gpumon.model.states import GpuState, Health, word
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.views.terminal.console import UNLIMITED_COLUMNS
from gpumon.views.terminal.live import WIDE, bar, health_note, health_word

LEAST_IDLE_SECONDS = 10  # a shorter stretch may only be as long as top has been watching
_NO_ANSWER = "it has stopped answering: see gpumon health, and dmesg"
_MARKS = {
    GpuState.FREE: (".", "bold green"),
    GpuState.BUSY: ("#", "cyan"),
    GpuState.IDLE: ("i", "yellow"),
    GpuState.MIG: ("m", "dim"),
    GpuState.FAULTY: ("!", "bold red"),
    GpuState.DOWN: ("X", "bold red"),
    GpuState.UNKNOWN: ("?", "dim"),
}


def summary(hosts: Sequence[HostNow], is_simulated: bool) -> Text:
    counts = Counter(gpu.state for host in hosts for gpu in host.gpus)
    where = hosts[0].name if len(hosts) == 1 else counted(len(hosts), "host")
    line = Text(" SIMULATED ", "black on yellow") + " " if is_simulated else Text()
    line = Text.assemble(line, (where, "bold"))
    if silent := sum(host.is_silent for host in hosts):
        line.append(f" ({silent} silent)", "bold red")
    shown = [state for state in _MARKS if counts[state] or state is GpuState.FREE]
    parts = [Text(f"{counts[state]} {word(state)}", _MARKS[state][1]) for state in shown]
    line = Text.assemble(line, f", {counted(counts.total(), 'GPU')}: ", Text(", ").join(parts))
    gpus = (gpu for host in hosts for gpu in host.gpus)
    if states := [gpu.state_of(instance) for gpu in gpus for instance in gpu.instances]:
        line.append(
            f"; {states.count(GpuState.FREE)} of {counted(len(states), 'MIG instance')} free"
        )
    return line


def gpu_lines(hosts: Sequence[HostNow], now_ns: int, width: int) -> list[Text]:
    """The first line is the header."""
    is_wide, is_one = width >= WIDE, len(hosts) == 1
    name_width = 0 if is_one else _name_width(hosts, 24 if is_wide else 13)
    model_width = 18 if is_wide else 11 if is_one else 0
    if width >= UNLIMITED_COLUMNS:
        models = (short_model(gpu.tags.get("model", "")) for host in hosts for gpu in host.gpus)
        model_width = max([11, *map(len, models)])
        name_width = name_width and _name_width(hosts, width)
    widths = (name_width, 3, model_width, 10 if is_wide else 4, 9, 6, 7, 4, 4)
    titles = ("Host", "GPU", "Model", "Use", "GiB", "Health", "State", "Held", "Idle", "Owner")
    lines = [_line([Text(title, "bold") for title in titles], widths)]
    for host in hosts:
        name = _shortened(host.name, name_width)
        if not host.gpus:
            lines.append(_line([name, _absence(host, now_ns)], widths[:1]))
        for gpu in host.gpus:
            lines.append(_line([name, *_gpu_cells(gpu, now_ns / 1e9, is_wide)], widths))
            for instance in gpu.instances:
                lines.append(_line([Text(), *_instance_cells(gpu, instance)], widths))
    return lines


def problem_lines(hosts: Sequence[HostNow]) -> list[Text]:
    lines = []
    for host in hosts:
        if host.health:
            lines.append(health_note(host.name, host.health, host.fields["host_health_reason"]))
        for gpu in (gpu for gpu in host.gpus if gpu.health or not gpu.fields["up"]):
            reason = gpu.fields.get("health_reason", "") if gpu.health else _NO_ANSWER
            lines.append(health_note(f"{host.name} GPU {gpu.tags.get('gpu')}", gpu.health, reason))
    return lines + [Text(note, "dim") for host in hosts for note in host.notes]


def host_lines(hosts: Sequence[HostNow], now_ns: int, width: int) -> list[Text]:
    """Those with the most free GPUs first. The first line is the header."""
    most = max(len(host.gpus) for host in hosts)
    widths = (_name_width(hosts, 24), 4, min(16, max(4, most)), 12)
    lines = [_line([Text(t, "bold") for t in ("Host", "Free", "GPUs", "Model", "Owners")], widths)]
    for host in sorted(hosts, key=lambda host: (-_free(host), host.is_silent)):
        name = _shortened(host.name, widths[0])
        if not host.gpus:
            lines.append(_line([name, _absence(host, now_ns)], widths[:1]))
            continue
        marks = map(_mark, host.gpus)
        users = Counter(holder.tag("user") or "" for gpu in host.gpus for holder in gpu.holders)
        cells = [
            Text(str(_free(host)), "green" if _free(host) else "dim"),
            Text.assemble(*marks),
            Text(short_model(host.gpus[0].tags.get("model", "-"))),
            Text(", ".join(user for user, _ in users.most_common())),
        ]
        lines.append(_line([name, *cells], widths))
    return lines


def legend() -> Text:
    return Text("  ").join(
        Text.assemble(mark, (f" {word(s)}", "dim")) for s, mark in _MARKS.items()
    )


def _gpu_cells(gpu: GpuNow, now: float, is_wide: bool) -> list[Text]:
    fields, first = gpu.fields, gpu.holders[0].fields if gpu.holders else {}
    use = fields.get("utilization_percent")
    held = now - first["held_since_seconds"] if "held_since_seconds" in first else None
    idle = min(
        (now - holder.fields.get("idle_since_seconds", now) for holder in gpu.holders), default=0
    )
    return [
        Text(gpu.tags.get("gpu", "-")),
        Text(short_model(gpu.tags.get("model", "-"))),
        bar(use, f" {use or 0:3.0f}%" if is_wide else f"{use or 0:3.0f}%", 5 if is_wide else 0),
        _memory(fields),
        health_word(fields),
        Text(word(gpu.state), _MARKS[gpu.state][1]),
        Text("" if held is None else short_duration(held)),
        Text(short_duration(idle) if idle >= LEAST_IDLE_SECONDS else "", "yellow"),
        _owner(gpu.holders),
    ]


def _instance_cells(gpu: GpuNow, instance: Point) -> list[Text]:
    state, profile = gpu.state_of(instance), instance.fields.get("mig_name", "").rpartition(" ")[2]
    return [
        Text(f":{instance.tag('mig_instance')}", "dim"),
        Text(f"MIG {profile}"),
        Text(),
        _memory(instance.fields),
        Text(),
        Text(word(state), _MARKS[state][1]),
        *(Text(), Text()),
        _owner(gpu.holders_of(instance)),
    ]


def _memory(fields: Fields) -> Text:
    used, total = (fields.get(f"memory_{part}_bytes") for part in ("used", "total"))
    return Text(f"{used / 2**30:4.1f}/{total / 2**30:.0f}" if used is not None and total else "-")


def _owner(holders: list[Point]) -> Text:
    if not holders:
        return Text()
    others = f" +{len(holders) - 1}" if len(holders) > 1 else ""
    user, command = (holders[0].tag(name) or "" for name in ("user", "command"))
    return Text.assemble(user, (others, "bold"), (f" {command}", "dim"))


def _mark(gpu: GpuNow) -> tuple[str, str]:
    is_held_and_faulty = gpu.health is Health.FAULTY and gpu.state is not GpuState.DOWN
    return _MARKS[GpuState.FAULTY if is_held_and_faulty else gpu.state]


def _free(host: HostNow) -> int:
    return sum(gpu.state is GpuState.FREE for gpu in host.gpus)


def _absence(host: HostNow, now_ns: int) -> Text:
    if host.is_silent:
        return Text(f"SILENT for {short_duration((now_ns - host.seen_ns) / 1e9)}", "bold red")
    return Text("no GPU is being read", "yellow")


def _name_width(hosts: Sequence[HostNow], most: int) -> int:
    return min(most, max(4, *(len(host.name) for host in hosts)))


def _shortened(name: str, width: int) -> Text:
    """Hosts of one cluster differ at the end of their first label."""
    name = name if len(name) <= width else name.partition(".")[0]
    return Text(name if len(name) <= width else f"…{name[1 - width :]}")


def _line(cells: Sequence[Text], widths: Sequence[int]) -> Text:
    """The last cell takes the rest of the line. One with a width of 0 is left out."""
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
