"""The words about health and boards that the terminal and the pages share."""

from gpumon.model.formats import capitalized
from gpumon.model.periods import SECOND, TimeForm, local_time
from gpumon.model.points import Fields
from gpumon.model.states import Health, word
from gpumon.queries.board import BoardReport
from gpumon.queries.events import FaultRecord
from gpumon.queries.fleet import NO_REASON
from gpumon.queries.recommendation import RECENT_DAYS, Ground, Recommendation

_FIELDS_BY_TITLE = {
    "Serial number": "serial_number",
    "PCI address": "pci_bus_id",
    "VBIOS": "vbios_version",
    "Driver": "driver_version",
}
_GROUNDS = {
    Ground.PAST_LIMIT: 'its counter "{counter}" is {count:,}, and NVIDIA\'s limit is {limit:,}',
    Ground.DEAD: "it was lost at {0} through a hardware fault, and has not answered since",
    Ground.REPEATED_FAULTS: "its hardware failed at {0}, and again at {1}",
    Ground.NO_ANSWER: "it has not answered since {0}; reboot the machine, and ask again",
    Ground.UNHEALTHY: "it is {health}; follow the advice under Health, and ask again",
    Ground.RECENT_FAULT: f"it had a fault at {{0}}, within its last {RECENT_DAYS} days of work",
    Ground.MEMORY_DAMAGE: 'its counter "{counter}" is {count:,}; see whether that grows',
    Ground.OLD_FAULT: f"it has worked for over {RECENT_DAYS} days since its last fault, at {{0}}",
    Ground.NO_HISTORY: "nothing is known against it, but its history is unknown",
    Ground.NO_FAULT: "no fault of the board is stored, and no counter shows damage",
}


def health_phrase(health: Health | None) -> str:
    """Returns the words that complete "GPU 0 is ..."."""
    return "of unknown health" if health is None else word(health)


def as_sentence(reason: str) -> str:
    """Returns a reason with a capital letter and a full stop."""
    return f"{capitalized(reason)}."


def drain_phrase(gpu: Fields) -> str:
    """Returns the words that complete "GPU 0 is ...", for a drained GPU."""
    since = local_time(round(gpu["drained_since_seconds"] * SECOND), TimeForm.DATE_MINUTE)
    by = f" by {gpu['drained_by']}" if "drained_by" in gpu else ""
    return f"drained{by} since {since}: {gpu.get('drained_reason', NO_REASON)}"


def holder_sentence(fault: FaultRecord, time_ns: int) -> str:
    """Says who held the GPU at one of the fault's times, or nothing if that is not stored."""
    if time_ns in fault.holders:
        return f"Held by {fault.holders[time_ns]}."
    return "No one held the GPU." if fault.job_ids.get(time_ns) == [] else ""


def last_holder_sentence(fault: FaultRecord) -> str:
    """For a row that stands for all of a fault's times, whose holders may differ."""
    sentence = holder_sentence(fault, fault.times_ns[-1])
    is_repeated = sentence and fault.times_ns[1:]
    return f"The last time: {sentence[0].lower()}{sentence[1:]}" if is_repeated else sentence


def recommendation_reason(report: BoardReport, recommendation: Recommendation) -> str:
    """Returns the words that complete "return the board: ..."."""
    times = (local_time(time_ns, TimeForm.DATE_MINUTE) for time_ns in recommendation.times_ns)
    name, count, limit, _ = recommendation.counter or ("", 0, 0, False)
    values = {"counter": name, "count": count, "limit": limit}
    health = health_phrase(report.health)
    return _GROUNDS[recommendation.ground].format(*times, **values, health=health)


def board_facts(report: BoardReport) -> dict[str, str]:
    """Returns the facts that identify a board, by their titles."""
    tags, fields = report.gpu.tags, report.gpu.fields
    facts = {"Model": tags.get("model"), "UUID": tags.get("uuid")}
    facts |= {title: fields.get(name) for title, name in _FIELDS_BY_TITLE.items()}
    last_seen = local_time(report.seen_ns, "%F %T %Z")
    facts["Place"] = f"{report.host}, GPU {tags.get('gpu')}, at {last_seen}"
    if report.read_ns:
        facts["Last answer"] = local_time(report.read_ns, "%F %T %Z")
    if report.gpu.is_drained:
        facts["State"] = drain_phrase(fields)
    return {title: value or "not known" for title, value in facts.items()}


def board_reason(report: BoardReport) -> str | None:
    """Returns why the board is not healthy, or why its health is unknown."""
    if report.health is Health.HEALTHY:
        return None
    return str(report.gpu.fields.get("health_reason", "no daemon is watching it now"))
