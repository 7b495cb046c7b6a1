"""Numbers as people read them."""

UNKNOWN = "-"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}%"


def gib(count: float | None) -> str:
    return UNKNOWN if count is None else f"{count / 2**30:.1f}"


def money(cost: float | None, largest: float | None = None) -> str:
    """With as many decimals as the largest value of its column needs."""
    return UNKNOWN if cost is None else f"{cost:,.{2 if (largest or cost) >= 0.1 else 4}f}"


def short_duration(seconds: float) -> str:
    for unit, length, least in (("d", 86_400, 2), ("h", 3600, 2), ("m", 60, 1)):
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
