"""Prepares the values for the part of the Health page that is about now."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpumon.model.formats import counted
from gpumon.model.states import GpuState, word
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.queries.presence import RetiredHost
from gpumon.views.html.absent_hosts import absent_hosts
from gpumon.views.html.attention import needing_attention
from gpumon.views.html.board import LEVELS
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.links import Link, board_address, host_address


def health_values(
    hosts: Sequence[HostNow], now_ns: int, retired: Sequence[RetiredHost]
) -> dict[str, Any]:
    gpus = [gpu for host in hosts for gpu in host.gpus]
    healthy, silent = sum(gpu.health == 0 for gpu in gpus), sum(host.is_silent for host in hosts)
    return {
        "title": "Health",
        "subtitle": f"{healthy:,} of {counted(len(gpus), 'GPU')} healthy now"
        + (f"; {counted(silent, 'host')} silent" if silent else ""),
        "attention": needing_attention(hosts, now_ns),
        "unknown_count": sum(map(_is_unjudged, gpus)),
        "absent": [host.cells for host in absent_hosts(hosts, retired)],
        "boards": [
            (Link(host.name, host_address(host.name)), list(board_links(host)))
            for host in sorted(hosts, key=lambda host: by_numbers(host.name))
            if host.gpus
        ],
    }


def _is_unjudged(gpu: GpuNow) -> bool:
    """A daemon that cannot tell a GPU's health stores the reason."""
    return gpu.health is None and "health_reason" not in gpu.fields


def board_links(host: HostNow) -> Iterator[tuple[Link, str]]:
    """Yields the link to each GPU's sheet, with its level."""
    for gpu in host.gpus:
        words = (
            gpu.tags.get("gpu"),
            "unknown" if gpu.health is None else word(gpu.health) if gpu.health else None,
            "drained" if gpu.is_drained else "claimed" if gpu.state is GpuState.CLAIMED else None,
        )
        text = " ".join(filter(None, words))
        yield Link(text, board_address(gpu.tags.get("uuid"))), LEVELS[gpu.health]
