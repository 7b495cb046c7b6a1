"""`gpumon report --demand` for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpumon.model.calendar import WEEKDAY_NAMES
from gpumon.queries.demand import Demand
from gpumon.views import demand_text
from gpumon.views.demand_text import Grid

_LEGEND = "## is 100, . is 0, and ? has no data."


def demand_view(demand: Demand, simulated_note: str | None) -> Group:
    return Group(*_sections(demand, simulated_note))


def _sections(demand: Demand, simulated_note: str | None) -> Iterator[RenderableType]:
    yield Text.assemble((demand_text.TITLE, "bold"), f", {demand_text.scope_text(demand)}")
    if simulated_note:
        yield Text(simulated_note, "yellow")
    if not demand.models:
        yield Text(demand_text.NO_WHOLE_HOUR)
    yield from (Text(note, "dim") for note in demand_text.notes(demand))
    for model in demand.models:
        yield Text(f"\n{demand_text.model_title(model)}", "bold")
        for grid in demand_text.grids(model):
            yield from _grid_lines(grid)
        facts = Table.grid(padding=(0, 2))
        for label, text in demand_text.facts(demand, model):
            facts.add_row(Text(label), Text(text))
        yield facts
        yield Text(f"\n{demand_text.conclusion_text(model)}", "bold")


def _grid_lines(grid: Grid) -> Iterator[Text]:
    """A line has 75 characters."""
    yield Text(f"{grid.title}:")
    yield Text("   " + "".join(f"{hour:3}" for hour in range(24)), "dim")
    for weekday, percents in zip(WEEKDAY_NAMES, grid.percents, strict=True):
        yield Text.assemble(weekday[:3], *map(_cell, percents))
    yield Text(f"{_LEGEND}\n", "dim")


def _cell(percent: float | None) -> tuple[str, str]:
    if not percent:
        return "  ?" if percent is None else "  .", "dim"
    text = " ##" if percent == 100 else f"{min(99, max(1, round(percent))):3}"
    return text, "red" if percent >= 50 else "yellow"
