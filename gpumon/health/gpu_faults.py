"""The case against one GPU, or against the machine: what counts, and what cures it."""

from collections.abc import Sequence

from gpumon.health.debounce import INTERMITTENT, CounterRates, Debounce
from gpumon.health.fault_store import Problem, Record
from gpumon.health.rules import (
    RESETTING_ACTIONS,
    RULES,
    Evidence,
    Rule,
    is_on_baseboard,
    usable_links,
)
from gpumon.model.events import SAME_FAULT_NS
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields
from gpumon.model.states import Health
from gpumon.model.xids import CONTAINED_ECC, UNAVAILABLE
from gpumon.sampling.sampler import Tick

XID = "xid "  # how the keys of the problems that only a cure ends begin
RESTING_SHARE = 0.1  # of its power limit: about what a GPU draws with no work
_RESTARTING = ("energy_joules", "ecc_uncorrected_errors")


class GpuFaults:
    """A judge that is not patient takes a first sight for proof, as it will not be here long."""

    def __init__(self, record: Record, debounce_faults: bool) -> None:
        self.record = record
        self.xids = 0
        self.cure = ""  # why problems ended, for the next announcement
        self._debounce_faults = debounce_faults
        self._recent: dict[int, tuple[int, int, bool]] = {}  # time, health, from the kernel log
        self._debounces: dict[str, Debounce] = {}
        self._rates = CounterRates()
        self._always_seen = set(RULES)

    def take_xid(self, key: str, code: int, problem: Problem, is_from_log: bool) -> bool:
        """Returns False for a repeat of a fault that has been counted."""
        problems, (health, _, time_ns) = self.record.problems, problem
        then_ns, then_health, was_from_log = self._recent.get(code, (0, 0, False))
        # The driver's own repeats are dropped at the source.
        is_copy = (is_from_log or was_from_log) and abs(time_ns - then_ns) <= SAME_FAULT_NS
        is_repeat = is_copy and health <= then_health
        fatal = [k for k, p in problems.items() if k.startswith(XID) and p.health is Health.FAULTY]
        if code == UNAVAILABLE and fatal:
            key, is_repeat, problem = fatal[0], True, problems[fatal[0]]._replace(last_ns=time_ns)
        elif health is Health.FAULTY:
            is_repeat |= key in fatal
            problems.pop(f"{XID}{UNAVAILABLE}", None)  # now its number is known
        if health and time_ns > self.record.cleared_ns:
            problems[key] = problem
        if not is_repeat:
            self._recent[code] = (time_ns, health, is_from_log)
            self.xids += 1
        return not is_repeat

    def cure_xids(self, before_ns: int, cure: str) -> None:
        for key, problem in list(self.record.problems.items()):
            if key.startswith(XID) and problem.last_ns <= before_ns:
                del self.record.problems[key]
                self.cure = cure

    def clear(self, time_ns: int) -> None:
        """What the readings still show stays, unless it is a difference that may be meant."""
        record = self.record
        record.cleared_ns, record.most_links = time_ns, 0
        self.cure_xids(time_ns, "")
        self.cure = "it was cleared by command"
        for key in [key for key in record.problems if key in RULES]:
            if RULES[key].can_acknowledge:
                record.accepted.append(key)
            if RULES[key].can_acknowledge or RULES[key].pace is INTERMITTENT:
                del record.problems[key]
                self._debounces.pop(key, None)
                self._always_seen.discard(key)

    def examine(self, tick: Tick, fields: Fields, model: str, siblings: Sequence[Fields]) -> None:
        """Takes a full sample of a GPU that is up."""
        record = self.record
        self._look_for_reset(tick.time_ns, fields)
        self.note_no_reset(tick.time_ns)
        record.most_links = max(record.most_links, usable_links(fields) or 0)
        record.has_wired_links = is_on_baseboard(fields, model)
        if f"{XID}{CONTAINED_ECC}" in record.problems:
            record.contained_errors = fields.get("ecc_uncorrected_errors", record.contained_errors)
        rates = self._rates.add(tick.monotonic, fields)
        evidence = Evidence(
            fields, model, siblings, record.most_links, record.contained_errors, *rates
        )
        for key, rule in RULES.items():
            if (text := rule.test(evidence)) is None:
                self._always_seen.discard(key)
            elif text:
                self._note_sighting(key, rule, text, tick)
            else:
                self._note_absence(key, rule, tick.monotonic)

    def _note_sighting(self, key: str, rule: Rule, text: str, tick: Tick) -> None:
        if key in self.record.accepted:
            return
        debounce = self._debounces.setdefault(key, Debounce(rule.pace, tick.monotonic))
        debounce.add(tick.monotonic)
        is_from_the_start = key in self._always_seen and not (
            self._debounce_faults and rule.pace is INTERMITTENT
        )
        if known := self.record.problems.get(key):
            self.record.problems[key] = known._replace(text=text)
        elif debounce.has_lasted or is_from_the_start:
            self.record.problems[key] = Problem(rule.health, text, tick.time_ns)

    def _note_absence(self, key: str, rule: Rule, now: float) -> None:
        record = self.record
        was_always_seen = key in self._always_seen
        self._always_seen.discard(key)
        if key in record.accepted:
            record.accepted.remove(key)
        if key not in self._debounces and key not in record.problems:
            return
        # With no sighting yet, it is remembered from before a restart.
        debounce = self._debounces.setdefault(key, Debounce(rule.pace, now))
        is_unproven = was_always_seen and not self._debounce_faults and not debounce.has_lasted
        if debounce.is_over(now) or is_unproven:
            del self._debounces[key]
            record.problems.pop(key, None)

    def note_no_reset(self, now_ns: int) -> None:
        """Whatever reset comes later cures the Xids that are known now."""
        known_ns = (problem.last_ns for problem in self.record.problems.values())
        self.record.not_reset_ns = max([now_ns, *known_ns])

    def _look_for_reset(self, now_ns: int, fields: Fields) -> None:
        if fields.get("reset_required"):
            return  # its counters may read anything
        before = self.record.last_readings
        now = {name: fields[name] for name in (*_RESTARTING, "recovery_action") if name in fields}
        self.record.last_readings = before | now
        restarted = [n for n in _RESTARTING if n in now and now[n] < before.get(n, 0)]
        was_asked = before.get("recovery_action") in RESETTING_ACTIONS
        if restarted or (was_asked and now.get("recovery_action") == 0):
            # An Xid can also have come after the reset, so take the earliest time that it can have.
            reset_ns = max(self.record.not_reset_ns, _earliest_count_ns(now_ns, fields))
            self.cure_xids(reset_ns, "it was reset")
            self.record.contained_errors = 0


def _earliest_count_ns(now_ns: int, fields: Fields) -> int:
    """When the energy counter began, had the GPU been at rest ever since."""
    if "energy_joules" not in fields or not (watts := fields.get("power_watts")):
        return 0
    if limit := fields.get("power_limit_watts"):
        watts = min(watts, RESTING_SHARE * limit)
    return now_ns - round(float(fields["energy_joules"] / watts) * SECOND)
