"""Numbers as people read them."""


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
