"""Renders the templates. Whatever goes into one stays text."""

from typing import Any, Literal, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpumon import __version__
from gpumon.model.points import printable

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


_templates = Environment(
    loader=PackageLoader("gpumon.views.html"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, layout: str = "page.html", **values: Any) -> str:
    page = _templates.get_template(template)
    return page.render(version=__version__, layout=layout, **values) + "\n"
