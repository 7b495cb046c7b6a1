"""Formats numbers and names for people. Messages, tables and pages all use these functions."""

import math
from collections.abc import Sequence

from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS

UNKNOWN = "-"
MIB, GIB = 2**20, 2**30


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it keeps later capitals, such as those of "GPU"."""
    return text[:1].upper() + text[1:]


def first_few(names: Sequence[str], most: int, separator: str = ", ", count: int = 0) -> str:
    """Names the first few, and counts the rest. `count` is needed if `names` is not complete."""
    more = (count or len(names)) - len(names[:most])
    return separator.join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}%"


def gib(byte_count: float | None, decimals: int = 1) -> str:
    return UNKNOWN if byte_count is None else f"{byte_count / GIB:.{decimals}f}"


def in_gib(byte_count: float) -> float:
    return byte_count / GIB


def short_gib(byte_count: float) -> str:
    """Returns a number of GiB with at least two digits and no needless zero: 0.25, 9 or 256."""
    if (size := in_gib(byte_count)) < 0.1:
        return "under 0.1"
    return f"{round(size, 0 if size >= 10 else 1 if size >= 1 else 2):g}"


def ram_size(byte_count: float) -> str:
    if byte_count >= GIB:
        return f"{short_gib(byte_count)} GiB"
    return f"{math.ceil(byte_count / MIB)} MiB"


def cores(number: float) -> str:
    return f"{round(number, 1 if number >= 0.1 else 2):g}"


def cores_of(used: float, allowed: float) -> str:
    return f"{cores(used)} of {cores(allowed)} {'core' if allowed == 1 else 'cores'}"


def gib_of_total(used_bytes: float | None, total_bytes: float | None) -> str:
    """Returns text such as " 8.5/80". It is padded, so that the slashes of a column line up."""
    if used_bytes is None or not total_bytes:
        return UNKNOWN
    return f"{gib(used_bytes):>4}/{gib(total_bytes, 0)}"


def money(cost: float | None, largest: float | None = None, currency: str | None = None) -> str:
    """Formats a cost with as many decimals as the largest value of its column needs."""
    if cost is None:
        return UNKNOWN
    return with_currency(f"{cost:,.{2 if (largest or cost) >= 0.1 else 4}f}", currency)


def with_currency(number: str, currency: str | None) -> str:
    """Puts a sign before the number and a code after it: $2.50, or 2.50 EUR."""
    if not currency:
        return number
    return f"{number} {currency}" if currency.rstrip(".")[-1:].isalpha() else currency + number


def short_duration(seconds: float) -> str:
    """Returns a duration in one unit, such as "90m" or "3d"."""
    for unit, length, min_count in (("d", DAY_SECONDS, 2), ("h", HOUR_SECONDS, 2), ("m", 60, 1)):
        if seconds >= min_count * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def short_size(byte_count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= size:
            return f"{byte_count / size:.1f} {unit}"
    return f"{byte_count:.0f} B"


def short_model(model: str) -> str:
    return model.removeprefix("NVIDIA ").removeprefix("GeForce ").removeprefix("Simulated ")


def mig_profile(mig_name: str) -> str:
    """Returns the profile, such as "1g.10gb", with which the driver ends a MIG device's name."""
    return mig_name.rpartition(" ")[2]


def duration(seconds: float) -> str:
    """Returns a duration in up to two units, such as "1 h 30 min"."""
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def amount(value: float | None, largest: float | None = None) -> str:
    """Formats hours or kWh with as many decimals as the largest value of the column needs."""
    largest = largest or value or 0
    decimals = 1 if largest >= 10 else 2 if largest >= 1 else 3 if largest >= 0.1 else 4
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"


def share(value: float) -> str:
    """Formats a percentage with up to one decimal. A small share is never rounded to 0%."""
    return "under 0.1%" if 0 < value < 0.05 else f"{value:.1f}%".replace(".0%", "%")


def short_number(value: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= 10 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def energy(joules: float | None, is_estimate: bool = False) -> str:
    if joules is None:
        return UNKNOWN
    watt_hours = joules / HOUR_SECONDS
    value, unit = (watt_hours / 1000, "kWh") if watt_hours >= 1000 else (watt_hours, "Wh")
    digits = 2 if value < 10 else 1 if value < 100 else 0
    text = f"{value:.{digits}f} {unit}"
    return f"~{text}" if is_estimate else text
