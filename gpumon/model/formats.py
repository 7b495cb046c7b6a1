"""Numbers as people read them, in messages, tables and pages alike."""

from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS

UNKNOWN = "-"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}%"


def gib(count: float | None) -> str:
    return UNKNOWN if count is None else f"{count / 2**30:.1f}"


def money(cost: float | None, largest: float | None = None) -> str:
    """With as many decimals as the largest value of its column needs."""
    return UNKNOWN if cost is None else f"{cost:,.{2 if (largest or cost) >= 0.1 else 4}f}"


def short_duration(seconds: float) -> str:
    for unit, length, least in (("d", DAY_SECONDS, 2), ("h", HOUR_SECONDS, 2), ("m", 60, 1)):
        if seconds >= least * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def short_size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def short_model(model: str) -> str:
    return model.removeprefix("NVIDIA ").removeprefix("GeForce ").removeprefix("Simulated ")


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def amount(value: float | None, largest: float | None = None) -> str:
    """With as many decimals as the largest value of its column needs."""
    largest = largest or value or 0
    decimals = 1 if largest >= 10 else 2 if largest >= 1 else 3 if largest >= 0.1 else 4
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"


def share(value: float) -> str:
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
