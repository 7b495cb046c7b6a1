"""The table cells and other small parts that the terminal's views share."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from gpumon.model.formats import UNKNOWN
from gpumon.model.points import Fields, Point
from gpumon.model.states import GpuState, Health, word
from gpumon.views.health_wording import drain_phrase

WIDE_COLUMNS = 110  # from this width on, the model and longer bars fit
_TREND_BLOCKS = "▁▂▃▄▅▆▇█"
UNKNOWN_CELL = Text(UNKNOWN, "dim")
# Each state's one-letter mark and its style, in the order of the summary and the legend.
STATE_MARKS = {
    GpuState.FREE: (".", "bold green"),
    GpuState.CLAIMED: ("c", "magenta"),
    GpuState.BUSY: ("#", "cyan"),
    GpuState.IDLE: ("i", "yellow"),
    GpuState.MIG: ("m", "dim"),
    GpuState.DRAINED: ("d", "bold magenta"),
    GpuState.FAULTY: ("!", "bold red"),
    GpuState.DOWN: ("X", "bold red"),
    GpuState.UNKNOWN: ("?", "dim"),
}


def state_word(state: GpuState) -> Text:
    return Text(word(state), STATE_MARKS[state][1])


def bar(percent: float | None, label: str, length: int) -> Text:
    if percent is None:
        return UNKNOWN_CELL
    filled = round(length * percent / 100)
    return Text.assemble(("━" * filled, "cyan"), ("─" * (length - filled), "bright_black"), label)


def trend_marks(percents: Sequence[float | None]) -> str:
    return "".join(
        " " if value is None else _TREND_BLOCKS[round(min(100, max(0, value)) * 7 / 100)]
        for value in percents
    )


def health_word(fields: Fields) -> Text:
    """Returns one word for a GPU's health, which names the worst that applies."""
    if not fields["up"]:
        return Text("DOWN", "bold red")
    if fields.get("health") == Health.FAULTY:
        return Text("FAULT", "bold red")
    if fields.get("health") == Health.DEGRADED:
        return Text("hot" if fields.get("throttle_thermal") else "warn", "yellow")
    if fields.get("throttle_power_cap"):
        return Text("capped", "cyan")
    return Text("ok", "green") if "health" in fields else UNKNOWN_CELL


def host_load(host_points: Sequence[Point]) -> Text:
    fields = next((point.fields for point in host_points), {})
    parts = (("CPU", "cpu_percent"), ("RAM", "memory_used_percent"))
    return Text("  ".join(f"{n} {fields[key]:.0f}%" for n, key in parts if key in fields), "dim")


def drain_note(name: str, gpu: Fields) -> Text:
    return Text(f"{name}: {drain_phrase(gpu)}", "magenta")


def health_note(name: str, health: Health | None, reason: str) -> Text:
    return Text(f"{name}: {reason}", "red" if health == Health.FAULTY else "yellow")


def indented(part: RenderableType, columns: int = 2) -> Padding:
    return Padding(part, (0, 0, 0, columns), expand=False)
