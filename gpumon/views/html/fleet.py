"""The Fleet page: a tile for each GPU or MIG instance."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpumon.model.formats import counted, in_gib, percent, short_duration, short_model
from gpumon.model.periods import SECOND
from gpumon.model.states import GpuState, Health, held_since, is_drained, shown_idle_seconds, word
from gpumon.queries.availability import (
    Device,
    Requirements,
    can_take,
    free_gpus,
    mig_instances,
    whole_gpu,
)
from gpumon.queries.fleet import HIDDEN_USER, GpuNow, HostNow
from gpumon.views.availability_text import claim_phrase, first_names, unlisted_phrase, waiting_text
from gpumon.views.fleet_text import free_gib_text, free_instances_text, lacks_daemon
from gpumon.views.health_wording import drain_phrase
from gpumon.views.html.attention import LEVEL_ORDER, needing_attention
from gpumon.views.html.links import Address, Link, host_address, owner_address
from gpumon.views.html.page import Figure

MAX_LARGE_TILES = 64
MAX_LISTED_MODELS = 4
LATE_SECONDS = 20  # a host's age is shown once its next sample is overdue by this much
_HEADINGS = ("Free", "Free, but degraded", "Not free", "Out of service")
_FREE, _DEGRADED, _NOT_FREE, _OUT_OF_SERVICE = _HEADINGS


class FleetFilter(NamedTuple):
    model: str | None = None
    free_gib: float = 0
    only_free: bool = False

    def accepts(self, device: Device) -> bool:
        requirements = Requirements(self.model, self.free_gib)
        return can_take(device, requirements) if self.only_free else requirements.are_met_by(device)


class Tile(NamedTuple):
    """The texts that the page shows for one GPU or MIG instance."""

    device: Device
    now_seconds: float

    @property
    def state(self) -> str:
        return word(self.device.state)

    @property
    def problem(self) -> str | None:
        """Names a health problem, unless the state already says it."""
        health, state = self.device.health, self.device.state
        return word(health) if health and state not in (GpuState.FAULTY, GpuState.DOWN) else None

    @property
    def drain(self) -> str:
        """Says who has drained the device and why, or nothing."""
        return drain_phrase(self.device.fields) if is_drained(self.device.fields) else ""

    @property
    def why_not_free(self) -> str:
        """Explains a claim, or use with no process. It is empty for any other device."""
        fields = self.device.fields
        if unlisted := unlisted_phrase(fields):
            return f"no process, but {unlisted}"
        return claim_phrase(fields, self.now_seconds)

    @property
    def users(self) -> str:
        users = dict.fromkeys(holder.tag("user") or "" for holder in self.device.holders)
        names = ", ".join(user for user in users if user != HIDDEN_USER)
        return names or str(self.device.fields.get("claimed_by", ""))

    @property
    def duration(self) -> str | None:
        """Says how long the device has been idle, or else how long it has been held."""
        if idle := shown_idle_seconds(self.device.holders, self.now_seconds):
            return f"idle for {short_duration(idle)}"
        since = held_since(self.device.holders)
        return None if since is None else f"held for {short_duration(self.now_seconds - since)}"

    @property
    def short_free_memory(self) -> str | None:
        """Gives the memory that the filter would find."""
        gib = self.device.offered_gib
        return f"{free_gib_text(gib, 0)} GiB" if gib else None

    @property
    def memory(self) -> tuple[str, float] | None:
        """Gives a text for the free memory, and the percentage that is not free."""
        free, total = self.device.free_bytes, self.device.fields.get("memory_total_bytes")
        if free is None or not total:
            return None
        return (
            f"{free_gib_text(in_gib(free))} of {self.device.size_gib} GiB free",
            100 - 100 * free / total,
        )

    @property
    def readings(self) -> str:
        names = ("utilization_percent", "temperature_celsius", "power_watts")
        use, celsius, watts = map(self.device.fields.get, names)
        parts = (
            use is not None and percent(use),
            celsius is not None and f"{celsius:.0f} °C",
            watts is not None and f"{watts:.0f} W",
        )
        return " · ".join(part for part in parts if part)


class HostCard(NamedTuple):
    name: str
    address: Address
    summary: str
    age: str | None  # what is wrong with the time of the last sample
    is_silent: bool
    problem: str | None  # of the host itself, such as a network port that is down
    tiles: list[Tile]
    waiting: str

    def owners(self, tile: Tile) -> Iterator[tuple[str, Link]]:
        for holder in tile.device.holders:
            if (user := holder.tag("user") or "") != HIDDEN_USER:
                job = holder.tag("job_name") or holder.tag("command") or ""
                yield user, Link(job, owner_address(holder, self.name))


def fleet_values(hosts: Sequence[HostNow], now_ns: int, wanted: FleetFilter) -> dict[str, Any]:
    """Returns the values for the template. With no filter, hosts that need attention come first."""
    attention = needing_attention(hosts, now_ns)
    cards = sorted((host_card(host, now_ns) for host in hosts), key=lambda c: by_numbers(c.name))
    devices = [tile.device for card in cards for tile in card.tiles]
    if is_filtered := wanted != FleetFilter():
        groups = _groups(cards, wanted)
    else:
        ranks = {each.host: LEVEL_ORDER.index(each.level) for each in reversed(attention)}
        groups = {"": sorted(cards, key=lambda card: ranks.get(card.name, len(LEVEL_ORDER)))}
    shown = sum(len(card.tiles) for group in groups.values() for card in group)
    gpus = [gpu for host in hosts for gpu in host.gpus]
    free = free_gpus(gpus)
    all_silent = all(host.is_silent for host in hosts)
    return {
        "title": "No current data" if all_silent else f"{len(free):,} free",
        "subtitle": "Every host is silent, so no GPU is shown." if all_silent else _subtitle(hosts),
        "figures": [] if all_silent or is_filtered else list(_figures(hosts, gpus, free)),
        "attention": [each for each in attention if not each.lacks_daemon],
        "without_daemon": first_names([host.name for host in hosts if lacks_daemon(host)]),
        "models": {device.model for device in devices},
        "groups": groups,
        "matches": _matches(groups, len(devices)) if is_filtered else None,
        "is_compact": shown > MAX_LARGE_TILES,
    }


def _groups(cards: Sequence[HostCard], wanted: FleetFilter) -> dict[str, list[HostCard]]:
    """Returns the tiles that fit, by their heading. What a job can take comes first."""
    groups: dict[str, list[HostCard]] = {heading: [] for heading in _HEADINGS}
    for card in cards:
        fitting = [tile for tile in card.tiles if wanted.accepts(tile.device)]
        for heading, group in groups.items():
            if tiles := [tile for tile in fitting if _heading(tile.device) == heading]:
                group.append(card._replace(tiles=tiles))
                card = card._replace(problem=None, waiting="")  # each is said once
    return {heading: group for heading, group in groups.items() if group}


def _matches(groups: dict[str, list[HostCard]], count: int) -> str:
    fitting = [tile.device for group in groups.values() for card in group for tile in card.tiles]
    free = sum(map(can_take, fitting))
    return (
        f"{len(fitting):,} of {count:,} fit the filter: {free:,} free, {len(fitting) - free:,} not."
    )


def _heading(device: Device) -> str:
    if can_take(device):
        return _FREE if device.health is Health.HEALTHY else _DEGRADED
    return _NOT_FREE if device.is_in_service else _OUT_OF_SERVICE


def by_numbers(name: str) -> str:
    """Returns a sort key that puts node2 before node10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _subtitle(hosts: Sequence[HostNow]) -> str:
    gpus = [gpu for host in hosts for gpu in host.gpus]
    silent, unjudged = sum(host.is_silent for host in hosts), sum(map(lacks_daemon, hosts))
    parts = (
        f"{counted(len(gpus), 'GPU')} on {counted(len(hosts) - silent, 'host')}",
        f"{counted(silent, 'more host')} silent" if silent else None,
        f"no daemon runs on {counted(unjudged, 'host')}" if unjudged else None,
        free_instances_text(gpus),
    )
    return "; ".join(filter(None, parts))


def _figures(
    hosts: Sequence[HostNow], gpus: Sequence[GpuNow], free: Sequence[Device]
) -> Iterator[Figure]:
    """Counts whole GPUs by state, as `top` and Grafana do."""
    states, models = Counter(gpu.counted_state for gpu in gpus), Counter(d.model for d in free)
    listed = ", ".join(
        f"{count:,} \N{MULTIPLICATION SIGN} {model}"
        for model, count in models.most_common(MAX_LISTED_MODELS)
    )
    more = " and more" if len(models) > MAX_LISTED_MODELS else ""
    yield Figure("Free", f"{len(free):,}", listed + more)
    if claimed := states[GpuState.CLAIMED]:
        yield Figure("Claimed", f"{claimed:,}", "for a run that starts or waits")
    if waiting := sum(host.waiting_count for host in hosts):
        yield Figure("Runs waiting", f"{waiting:,}", "for a free GPU")
    yield Figure("Busy", f"{states[GpuState.BUSY]:,}")
    yield Figure("Held but idle", f"{states[GpuState.IDLE]:,}")
    yield Figure("Faulty or down", f"{states[GpuState.FAULTY] + states[GpuState.DOWN]:,}")
    if drained := states[GpuState.DRAINED]:
        yield Figure("Drained", f"{drained:,}", "out of service on purpose")
    if others := states[GpuState.MIG] + states[GpuState.UNKNOWN]:
        unlisted = sum(gpu.has_unlisted_use for gpu in gpus)
        note = f"{unlisted:,} in use with no process" if unlisted else ""
        yield Figure("MIG or unknown", f"{others:,}", note)


def _problem_text(host: HostNow) -> str | None:
    if not host.health:
        return None
    return f"The host is {word(host.health)}: {host.fields['host_health_reason']}."


def _age_text(host: HostNow, now_ns: int) -> str | None:
    age = (now_ns - host.seen_ns) / SECOND
    if host.ahead_ns:
        return f"clock {short_duration(host.ahead_ns / SECOND)} ahead"
    if host.is_silent:
        return f"silent for {short_duration(age)}"
    is_late = age > LATE_SECONDS + host.fields.get("polling_interval_seconds", 0)
    return f"as of {short_duration(age)} ago" if is_late else None


def host_card(host: HostNow, now_ns: int) -> HostCard:
    devices = (device for gpu in host.gpus for device in mig_instances(gpu) or [whole_gpu(gpu)])
    models = dict.fromkeys(short_model(gpu.tags.get("model", "")) for gpu in host.gpus)
    free = f"{len(free_gpus(host.gpus))} of {counted(len(host.gpus), 'GPU')} free"
    summary = (free, free_instances_text(host.gpus), ", ".join(filter(None, models)))
    return HostCard(
        host.name,
        host_address(host.name),
        " · ".join(filter(None, summary)) if host.gpus else "",
        _age_text(host, now_ns),
        host.is_silent,
        _problem_text(host),
        [Tile(device, now_ns / SECOND) for device in devices],
        waiting_text(host, now_ns / SECOND),
    )
