"""`gpumon report --demand` as a page, and as a section of the Usage page."""

from typing import Any

from gpumon.model.calendar import WEEKDAY_NAMES
from gpumon.queries.demand import Demand
from gpumon.queries.demand.conclusion import Conclusion
from gpumon.views import demand_text
from gpumon.views.html.page import Level, render

_LEVELS: dict[Conclusion, Level] = {
    Conclusion.ENOUGH: "good",
    Conclusion.TOO_LITTLE_DATA: "info",
    Conclusion.FULL_WITHOUT_WAITS: "info",
}


def demand_page(demand: Demand, simulated_note: str | None) -> str:
    return render(
        "demand.html",
        title=demand_text.TITLE,
        subtitle=demand_text.scope_text(demand),
        simulated_note=simulated_note,
        demand=demand_blocks(demand),
    )


def demand_blocks(demand: Demand) -> dict[str, Any]:
    """Returns the argument of the macro `demand_section`."""
    models = [
        {
            "title": demand_text.model_title(model),
            "grids": list(demand_text.grids(model)),
            "facts": list(demand_text.facts(demand, model)),
            "conclusion": demand_text.conclusion_text(model),
            "level": _LEVELS.get(model.conclusion, "warn"),
        }
        for model in demand.models
    ]
    notes = list(demand_text.notes(demand)) if models else [demand_text.NO_WHOLE_HOUR]
    return {"models": models, "notes": notes, "weekdays": WEEKDAY_NAMES}
