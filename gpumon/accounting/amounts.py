"""The one type in which GPU time and energy are added up, for bills, jobs and runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from gpumon.model.cause_fields import CAUSE_FIELDS
from gpumon.model.points import Fields

ROUNDING_SECONDS = 1e-6  # what rounding can leave when an amount is added and subtracted again
# The field of a ledger entry that each attribute of Amounts adds up.
LEDGER_FIELDS = {
    "seconds": "held_seconds",
    "idle": "idle_seconds",
    "joules": "energy_delta_joules",
    "utilized": "utilized_seconds",
    "use_known": "utilization_known_seconds",
    "peak_bytes": "memory_used_bytes",
    **{name: name for name in CAUSE_FIELDS},
}
_causes_of, _NO_CAUSES = attrgetter(*CAUSE_FIELDS), (None,) * len(CAUSE_FIELDS)


@dataclass(slots=True)
class Amounts:
    """The ledger's amounts, added up. None means unknown."""

    seconds: float | None = None
    idle: float | None = None  # seconds
    joules: float | None = None
    utilized: float | None = None  # seconds, each multiplied by its utilization
    use_known: float | None = None  # seconds in which utilization was known
    peak_bytes: int | None = None
    # What the daemon has booked to each cause. Only a report's causes read these.
    cause_work_seconds: float | None = None
    cause_work_joules: float | None = None
    cause_waiting_seconds: float | None = None
    cause_waiting_joules: float | None = None
    cause_hung_seconds: float | None = None
    cause_hung_joules: float | None = None
    cause_idle_seconds: float | None = None
    cause_idle_joules: float | None = None
    cause_hung_idle_seconds: float | None = None

    @property
    def utilization_percent(self) -> float | None:
        if not is_booked(self.use_known):
            return None
        return round(min(100, max(0, 100 * (self.utilized or 0) / (self.use_known or 1))), 9)

    def add(self, fields: Fields) -> "Amounts":
        """Adds the fields that have the names of its attributes, and returns itself."""
        return self.include(Amounts(*map(fields.get, LEDGER_FIELDS)))

    def add_entry(self, entry: Fields) -> "Amounts":
        """Adds a ledger entry, and returns itself."""
        return self.include(Amounts(*map(entry.get, LEDGER_FIELDS.values())))

    def include(self, other: "Amounts") -> "Amounts":
        """Adds what is known of `other`, and returns itself. A loop would take twice as long."""
        if other.seconds is not None:
            self.seconds = (self.seconds or 0) + other.seconds
        if other.idle is not None:
            self.idle = (self.idle or 0) + other.idle
        if other.joules is not None:
            self.joules = (self.joules or 0) + other.joules
        if other.utilized is not None:
            self.utilized = (self.utilized or 0) + other.utilized
        if other.use_known is not None:
            self.use_known = (self.use_known or 0) + other.use_known
        if other.peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, other.peak_bytes)
        if (causes := _causes_of(other)) != _NO_CAUSES:
            for name, value in zip(CAUSE_FIELDS, causes, strict=True):
                if value is not None:
                    setattr(self, name, (getattr(self, name) or 0) + value)
        return self

    def minus(self, other: "Amounts") -> "Amounts":
        """Returns the difference. A peak cannot be subtracted, so it stays."""
        sums = other.fields()
        sums.pop("peak_bytes", None)
        return Amounts(**self.fields()).add({name: -value for name, value in sums.items()})

    def fields(self) -> Fields:
        return {name: v for name in self.__slots__ if (v := getattr(self, name)) is not None}


def total_of(parts: Iterable[Amounts]) -> Amounts:
    """Adds up what is known of the parts."""
    total = Amounts()
    for part in parts:
        total.include(part)
    return total


def job_total(parts: Iterable[Amounts]) -> Amounts:
    """Adds up the parts of one job. Its energy is unknown if that of any booked part is."""
    parts = list(parts)
    total = total_of(parts)
    if any(part.joules is None and is_booked(part.seconds) for part in parts):
        total.joules = None
    return total


def is_booked(seconds: float | None) -> bool:
    """Tells whether a total is more than a rounding error."""
    return (seconds or 0) > ROUNDING_SECONDS
