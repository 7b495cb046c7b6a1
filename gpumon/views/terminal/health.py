"""What `gpumon health` prints. Each line stands alone, since schedulers keep only the first."""

import click

from gpumon.model.formats import counted
from gpumon.model.periods import local_time
from gpumon.model.points import printable
from gpumon.model.states import Health, word
from gpumon.queries.board import BoardReport
from gpumon.queries.fleet import HostNow
from gpumon.queries.health import overall_health

_COLOURS = {Health.HEALTHY: "green", Health.DEGRADED: "yellow", Health.FAULTY: "red", None: None}
_NAMES = {
    "Serial number": "serial_number",
    "PCI address": "pci_bus_id",
    "VBIOS": "vbios_version",
    "Driver": "driver_version",
}
_UNJUDGED = "no daemon has judged it"


def show_host(host: HostNow) -> None:
    verdicts = [
        (f"GPU {gpu.tags.get('gpu')}", gpu.health, gpu.fields.get("health_reason", _UNJUDGED))
        for gpu in host.gpus
    ]
    if reason := host.fields.get("host_health_reason"):
        verdicts.append((host.name, host.health, reason))
    problems = [verdict for verdict in verdicts if verdict[1] is not Health.HEALTHY]
    for name, health, reason in sorted(problems, key=lambda verdict: -(verdict[1] or 0)):
        _say(f"{name} is {_word(health)}: {reason}", health)
    if overall_health(host) is Health.HEALTHY:
        _say(f"{host.name} is healthy: {counted(len(host.gpus), 'GPU')}", Health.HEALTHY)
    elif not problems:
        _say(f"{host.name} is {_word(None)}: no GPU is being read. Check --gpus", None)
    for note in host.notes:
        click.echo(printable(note), err=True)


def sheet_facts(sheet: BoardReport) -> dict[str, str]:
    tags, fields = sheet.gpu.tags, sheet.gpu.fields
    facts = {"Model": tags.get("model"), "UUID": tags.get("uuid")}
    facts |= {title: fields.get(name) for title, name in _NAMES.items()}
    seen = local_time(sheet.seen_ns, "%F %T %Z")
    facts["Place"] = f"{sheet.host}, GPU {tags.get('gpu')}, at {seen}"
    return {title: value or "not known" for title, value in facts.items()}


def sheet_verdict(sheet: BoardReport) -> str:
    if sheet.health is Health.HEALTHY:
        return _word(sheet.health)
    reason = sheet.gpu.fields.get("health_reason", "it is not being watched now")
    return f"{_word(sheet.health)}: {reason}"


def show_board(sheet: BoardReport) -> None:
    for title, value in sheet_facts(sheet).items():
        _say(f"{title:15}{value}")
    _say(f"{'Health':15}{sheet_verdict(sheet)}", sheet.health)
    if counters := sheet.counters:
        click.secho(f"\n{'In its life':42}{'Count':>10}{'Replace at':>12}", bold=True)
    for name, count, limit in counters:
        health = Health.FAULTY if limit and count >= limit else None
        _say(f"{name:42}{count:>10,}{limit or '':>12}".rstrip(), health)
    if sheet.faults is not None:
        click.secho("\nFaults" if sheet.faults else "\nNo fault is stored.", bold=True)
    for fault in sheet.faults or ():
        when = local_time(fault.times_ns[0])
        if len(fault.times_ns) > 1:
            when = f"{len(fault.times_ns):,} times from {when} to {local_time(fault.times_ns[-1])}"
        _say(f"{when}, {fault.host} GPU {fault.gpu}")
        _say(f"  {fault.message}")
    if sheet.health_changes:
        click.secho("\nHealth changes", bold=True)
    for change in sheet.health_changes:
        _say(f"{local_time(change.time_ns)}, {change.tag('host')}: {change.fields['message']}")
    for note in sheet.notes:
        click.echo()
        _say(note)


def _word(health: Health | None) -> str:
    return "of unknown health" if health is None else word(health)


def _say(text: str, health: Health | None = None) -> None:
    click.secho(printable(text), fg=_COLOURS[health])
