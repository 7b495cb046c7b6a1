"""One health code for a GPU, with its reason."""

from collections.abc import Iterator

from gpumon.model.points import Fields, Point

HEALTHY, DEGRADED, FAULTY = range(3)
XID_MEMORY_SECONDS = 600
LOADED_PERCENT = 50
_FAULTS = {
    "remap_failed": "row remapping failed: replace the board",
    "recovery_action": "the driver asks for a reset or reboot",
    "reset_required": "the GPU needs a reset",
    "ecc_uncorrected_errors": "uncorrected ECC errors: reset the GPU",
    "remap_pending": "a row remap is pending: reset the GPU",
    "retirement_pending": "a page retirement is pending: reset the GPU",
}
_DEGRADATIONS = {
    "throttle_thermal": "thermal throttling: check the cooling",
    "throttle_hardware_slowdown": "hardware slowdown: check the cooling and power supply",
    "pcie_fatal_errors": "fatal PCIe errors: reseat the board",
}


class GpuHealth:
    """Remembers what one sample cannot show: recent Xids, and links that used to be up."""

    def __init__(self) -> None:
        self._xids = 0
        self._hardware_xid: tuple[int, float] | None = None
        self._most_links = 0

    def note_xid(self, xid: Point, now: float) -> None:
        self._xids += 1
        if xid.fields.get("hardware"):
            self._hardware_xid = (xid.fields["code"], now)

    def assess(self, fields: Fields, now: float) -> None:
        """Adds the verdict to the fields of a full sample."""
        if "xid_errors" in fields:
            fields["xid_errors"] = self._xids
        problems = list(self._problems(fields, now))
        fields["health"] = max((level for level, _ in problems), default=HEALTHY)
        fields["health_reason"] = "; ".join(reason for _, reason in problems) or "ok"

    def _problems(self, fields: Fields, now: float) -> Iterator[tuple[int, str]]:
        yield from ((FAULTY, reason) for name, reason in _FAULTS.items() if fields.get(name))
        if self._hardware_xid and now - self._hardware_xid[1] < XID_MEMORY_SECONDS:
            yield FAULTY, f"hardware Xid {self._hardware_xid[0]} in the last 10 minutes"
        yield from ((DEGRADED, why) for name, why in _DEGRADATIONS.items() if fields.get(name))
        links = fields.get("nvlink_active_links", self._most_links)
        self._most_links = max(self._most_links, links)
        if links < self._most_links:
            yield DEGRADED, f"{self._most_links - links} NVLink down"
        # An idle link slows down to save power. A narrow one may be the slot's own width.
        is_loaded = fields.get("utilization_percent", 0) >= LOADED_PERCENT
        is_slow = (
            fields.get("pcie_link_generation") == 1 < fields.get("pcie_link_max_generation", 1)
        )
        if (
            is_loaded
            and is_slow
            and fields.get("pstate", 0) <= 2
            and "memory_total_bytes" in fields
        ):
            yield DEGRADED, "PCIe link stuck at generation 1 under load: reseat the board"
