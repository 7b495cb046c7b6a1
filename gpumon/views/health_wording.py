"""The words about health and boards that the terminal and the pages share."""

from gpumon.model.periods import local_time
from gpumon.model.states import Health, word
from gpumon.queries.board import BoardReport

_FIELDS_BY_TITLE = {
    "Serial number": "serial_number",
    "PCI address": "pci_bus_id",
    "VBIOS": "vbios_version",
    "Driver": "driver_version",
}


def health_phrase(health: Health | None) -> str:
    """Returns the words that complete "GPU 0 is ..."."""
    return "of unknown health" if health is None else word(health)


def as_sentence(reason: str) -> str:
    """Returns a reason with a capital letter and a full stop."""
    return f"{reason[:1].upper()}{reason[1:]}."


def board_facts(report: BoardReport) -> dict[str, str]:
    """Returns the facts that identify a board, by their titles."""
    tags, fields = report.gpu.tags, report.gpu.fields
    facts = {"Model": tags.get("model"), "UUID": tags.get("uuid")}
    facts |= {title: fields.get(name) for title, name in _FIELDS_BY_TITLE.items()}
    last_seen = local_time(report.seen_ns, "%F %T %Z")
    facts["Place"] = f"{report.host}, GPU {tags.get('gpu')}, at {last_seen}"
    return {title: value or "not known" for title, value in facts.items()}


def board_reason(report: BoardReport) -> str | None:
    """Returns why the board is not healthy, or why its health is unknown."""
    if report.health is Health.HEALTHY:
        return None
    return str(report.gpu.fields.get("health_reason", "no daemon is watching it now"))
