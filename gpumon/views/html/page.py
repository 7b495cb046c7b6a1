"""Renders the templates. Every value is escaped, so that it stays text."""

from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpumon import __version__
from gpumon.model.points import printable
from gpumon.views.html.command_links import with_links
from gpumon.views.html.jobs import verdict_choices
from gpumon.views.html.links import Address
from gpumon.views.html.navigation import MAX_ROWS, field_time, nearby_links

Level = Literal["good", "info", "warn", "bad"]


class Figure(NamedTuple):
    """A headline number."""

    label: str
    value: str
    detail: str = ""


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else printable(str(value))


def _environment(layout: str, is_served: bool) -> Environment:
    templates = Environment(
        loader=PackageLoader("gpumon.views.html"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"version": __version__, "layout": layout, "is_served": is_served}
    return templates


_standalone, _served = _environment("page.html", False), _environment("site/layout.html", True)
_here: ContextVar[Address] = ContextVar("here")  # an imported macro cannot see a page's values
_shows_owners: ContextVar[bool] = ContextVar("shows_owners")
_standalone.filters["linked"] = lambda text: text
_served.filters["linked"] = lambda text: with_links(text, _here.get(), _shows_owners.get())
_served.globals |= {
    "this_page": _here.get,
    "field_time": field_time,
    "nearby_links": nearby_links,
    "verdict_choices": verdict_choices,
    "MAX_ROWS": MAX_ROWS,
}


def render(template: str, **values: Any) -> str:
    """Renders a standalone page, which loads nothing and runs no script."""
    return _standalone.get_template(template).render(values) + "\n"


def render_served(template: str, **values: Any) -> str:
    """Renders a page for `gpumon serve`, with the navigation and the script."""
    _here.set(values["here"])
    _shows_owners.set(values["shows_owners"])
    return _served.get_template(template).render(values) + "\n"
