"""The Fleet page: a tile for each GPU."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpumon.model.formats import counted, percent, short_duration, short_model
from gpumon.model.points import Fields, Point
from gpumon.model.states import GpuState, Health, word
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.views.html.attention import needing_attention
from gpumon.views.html.links import Address, Link, host_address, owner_address
from gpumon.views.html.page import Figure
from gpumon.views.terminal.top import LEAST_IDLE_SECONDS

MOST_LARGE_TILES = 64
LATE_SECONDS = 20  # beyond its polling interval, from which a host's age is shown


class FleetFilter(NamedTuple):
    model: str | None = None
    free_gib: float = 0
    only_free: bool = False


class Tile(NamedTuple):
    """Of a GPU, or of a MIG instance."""

    number: str
    model: str
    state: str
    problem: str | None  # its health, unless the state says it
    free_gib: float | None
    total_gib: float | None
    readings: str
    holders: list[Point]
    waited: str  # for how long it has been held, or idle

    def fits(self, wanted: FleetFilter) -> bool:
        is_usable = "faulty" not in (self.state, self.problem) and self.state != "down"
        return (
            wanted.model in (None, self.model)
            and (self.state == "free" or not wanted.only_free)
            and (not wanted.free_gib or (is_usable and (self.free_gib or 0) >= wanted.free_gib))
        )

    @property
    def users(self) -> str:
        users = dict.fromkeys(holder.tag("user") or "" for holder in self.holders)
        return ", ".join(user for user in users if user != "hidden")


class HostCard(NamedTuple):
    name: str
    address: Address
    summary: str
    age: str | None  # of its last sample, if that is late
    is_silent: bool
    tiles: list[Tile]

    def owners(self, tile: Tile) -> Iterator[tuple[str, Link]]:
        for holder in tile.holders:
            what = holder.tag("job_name") or holder.tag("command") or ""
            yield holder.tag("user") or "", Link(what, owner_address(holder, self.name))


def fleet_values(hosts: Sequence[HostNow], now_ns: int, wanted: FleetFilter) -> dict[str, Any]:
    attention = needing_attention(hosts, now_ns)
    ranks = {each.host: int(each.level != "bad") for each in reversed(attention)}
    cards = [_card(host, now_ns) for host in hosts]
    cards.sort(key=lambda card: (ranks.get(card.name, 2), by_numbers(card.name)))
    tiles = [tile for card in cards for tile in card.tiles]
    if is_filtered := wanted != FleetFilter():
        cards = [c._replace(tiles=[tile for tile in c.tiles if tile.fits(wanted)]) for c in cards]
        cards = [card for card in cards if card.tiles]
    shown = sum(len(card.tiles) for card in cards)
    free = Counter(tile.model for tile in tiles if tile.state == "free")
    is_stale = all(host.is_silent for host in hosts)
    gpus = counted(sum(len(host.gpus) for host in hosts), "GPU")
    silent = sum(host.is_silent for host in hosts)
    subtitle = f"{gpus} on {counted(len(hosts) - silent, 'host')}"
    subtitle += f"; {counted(silent, 'more host')} silent" if silent else ""
    return {
        "title": "Nothing is known of now" if is_stale else f"{free.total():,} free",
        "subtitle": "Every host is silent, so no GPU is shown." if is_stale else subtitle,
        "figures": [] if is_stale else list(_figures(tiles, free)),
        "attention": attention,
        "models": sorted({wanted.model or "", *(tile.model for tile in tiles)} - {""}),
        "cards": cards,
        "matches": f"{shown:,} of {len(tiles):,} fit the filter." if is_filtered else None,
        "is_compact": shown > MOST_LARGE_TILES,
    }


def by_numbers(name: str) -> str:
    """A key that puts node2 before node10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _figures(tiles: Sequence[Tile], free: Counter[str]) -> Iterator[Figure]:
    states = Counter(tile.state for tile in tiles)
    models = ", ".join(
        f"{count:,} \N{MULTIPLICATION SIGN} {model}" for model, count in free.most_common(4)
    )
    yield Figure("Free", f"{states['free']:,}", models + (" and more" if len(free) > 4 else ""))
    yield Figure("Busy", f"{states['busy']:,}")
    yield Figure("Held but idle", f"{states['idle']:,}")
    yield Figure("Faulty or down", f"{states['faulty'] + states['down']:,}")
    if unknown := states["unknown"] + states["mig"]:
        yield Figure("Not known", f"{unknown:,}")


def _card(host: HostNow, now_ns: int) -> HostCard:
    tiles = [tile for gpu in host.gpus for tile in _tiles(gpu, now_ns / 1e9)]
    models = dict.fromkeys(short_model(gpu.tags.get("model", "")) for gpu in host.gpus)
    free = f"{sum(tile.state == 'free' for tile in tiles)} of {len(tiles)} free" if tiles else ""
    age = (now_ns - host.seen_ns) / 1e9
    is_late = age > LATE_SECONDS + host.fields.get("polling_interval_seconds", 0)
    return HostCard(
        host.name,
        host_address(host.name),
        " · ".join(filter(None, (free, ", ".join(filter(None, models))))),
        short_duration(age) if is_late else None,
        host.is_silent,
        tiles,
    )


def _tiles(gpu: GpuNow, now: float) -> Iterator[Tile]:
    number, model = gpu.tags.get("gpu", "?"), short_model(gpu.tags.get("model", ""))

    def tile(name: str, kind: str, state: GpuState, fields: Fields, holders: list[Point]) -> Tile:
        is_told = state in (GpuState.FAULTY, GpuState.DOWN) or gpu.health in (None, Health.HEALTHY)
        total, used = fields.get("memory_total_bytes"), fields.get("memory_used_bytes")
        free = fields.get("memory_free_bytes", total - used if total and used is not None else None)
        return Tile(
            name,
            kind,
            word(state),
            word(gpu.health) if gpu.health and not is_told else None,
            None if free is None else free / 2**30,
            total / 2**30 if total else None,
            _readings(fields),
            holders,
            _waited(state, holders, now),
        )

    for instance in gpu.instances:
        profile = instance.fields.get("mig_name", "").rpartition(" ")[2]
        name, state = f"{number}:{instance.tag('mig_instance')}", gpu.state_of(instance)
        yield tile(name, f"MIG {profile}", state, instance.fields, gpu.holders_of(instance))
    if not gpu.instances:
        yield tile(number, model, gpu.state, gpu.fields, gpu.holders)


def _readings(fields: Fields) -> str:
    use, celsius, watts = map(
        fields.get, ("utilization_percent", "temperature_celsius", "power_watts")
    )
    parts = (
        use is not None and percent(use),
        celsius is not None and f"{celsius:.0f} °C",
        watts is not None and f"{watts:.0f} W",
    )
    return " · ".join(part for part in parts if part)


def _waited(state: GpuState, holders: Sequence[Point], now: float) -> str:
    if state is GpuState.IDLE:
        since = max((each.fields.get("idle_since_seconds", now) for each in holders), default=now)
    else:
        since = min((each.fields.get("held_since_seconds", now) for each in holders), default=now)
    return short_duration(now - since) if now - since >= LEAST_IDLE_SECONDS else ""
