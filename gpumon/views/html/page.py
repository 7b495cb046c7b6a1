"""A page in one file, which loads nothing and runs no script.

Every `str` given to a function here is escaped. Only `Html`, which they return, is markup.

    text = page(
        "GPU use", "1 to 31 May",
        figures(Figure("Energy", "412 kWh", "3 hosts"), Figure("Idle", "12%")),
        note("Two hosts were silent for a day.", "warn", title="Missing data"),
        section("By user", table(["User", "GPU-hours"], [["vision", "90.5"]], ["Total", "90.5"])),
        section("Over time", time_charts(...)),  # see charts.py
    )
    path.write_text(text, "utf-8")
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

from gpumon import __version__
from gpumon.model.points import printable

Level = Literal["good", "info", "warn", "bad"]


@dataclass(frozen=True)
class Html:
    markup: str


Content = Html | str | None  # None is left out


class Figure(NamedTuple):
    label: str
    value: str
    detail: str = ""


def element(name: str, *children: Content, **attributes: object) -> Html:
    """`class_="x"` gives class="x", and `aria_label` aria-label. None leaves an attribute out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{pairs}>{joined(children).markup}</{name}>")


def joined(parts: Iterable[Content]) -> Html:
    return Html("".join(p.markup if isinstance(p, Html) else _escaped(p or "") for p in parts))


def page(title: str, subtitle: Content, *blocks: Content) -> str:
    header = element("header", element("h1", title), element("p", subtitle))
    footer = element("footer", f"Made by gpumon {__version__}")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"{element('title', title).markup}\n<style>{_STYLE}</style></head>\n"
        f"{element('body', element('main', header, *blocks, footer)).markup}</html>\n"
    )


def section(title: str, *blocks: Content) -> Html:
    return element("section", element("h2", title), *blocks)


def figures(*items: Figure) -> Html:
    """A row of headline numbers."""
    cards = (
        element(
            "div",
            element("dt", item.label),
            element("dd", item.value),
            element("dd", item.detail, class_="detail") if item.detail else None,
        )
        for item in items
    )
    return element("dl", *cards, class_="figures")


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[Content]],
    total: Sequence[Content] | None = None,
    text_columns: Collection[int] = (0,),
) -> Html:
    """Columns hold numbers, set to the right, unless `text_columns` has their index."""

    def row(name: str, cells: Sequence[Content]) -> Html:
        kinds = (None if i in text_columns else "number" for i in range(len(cells)))
        return element(
            "tr", *(element(name, c, class_=k) for c, k in zip(cells, kinds, strict=True))
        )

    parts = (
        element("thead", row("th", header)),
        element("tbody", *(row("td", cells) for cells in rows)),
        element("tfoot", row("td", total)) if total else None,
    )
    return element("div", element("table", *parts), class_="table")


def meter(percent: float, label: str) -> Html:
    """A small bar beside its label, for a table's cell."""
    filled = element("i", style=f"width:{min(100, max(0, percent)):.0f}%")
    return joined([label, element("span", filled, class_="meter")])


def note(text: Content, level: Level = "info", title: str = "", hint: Content = None) -> Html:
    """A coloured box. `hint` is a quieter last line."""
    return element(
        "div",
        element("h3", title) if title else None,
        element("p", text) if text else None,
        element("p", hint, class_="quiet") if hint else None,
        class_=f"note {level}",
    )


def small_print(text: Content) -> Html:
    return element("p", text, class_="quiet")


def _escaped(text: str) -> str:
    return escape(printable(text))


_STYLE = """
:root{color-scheme:light dark;--page:#f6f7f9;--card:#fff;--ink:#1b2330;--quiet:#5f6b7c;
--rule:#e2e6ec;--good:#1d8a4e;--info:#2f6fde;--warn:#b86e00;--bad:#cf2f3a}
@media screen and (prefers-color-scheme:dark){:root{--page:#12161c;--card:#1b212a;--ink:#e4e9f0;
--quiet:#98a4b5;--rule:#2d3541;--good:#45bd7b;--info:#6b9fff;--warn:#e5a233;--bad:#f4656f}}
*{box-sizing:border-box;margin:0}
body{background:var(--page);color:var(--ink);overflow-wrap:anywhere;
font:15px/1.5 system-ui,-apple-system,"Segoe UI",Roboto,"Liberation Sans",sans-serif}
main{max-width:1080px;margin:auto;padding:36px 24px}
h1{font-size:26px;line-height:1.25;letter-spacing:-.01em}
h2{font-size:18px;margin:32px 0 10px}
h3{font-size:15px}
header{margin-bottom:20px}
header p,footer,.quiet{color:var(--quiet)}
footer{margin-top:32px;font-size:13px}
main>.quiet,section>.quiet{margin-top:8px;font-size:13px}
.figures{display:grid;grid-template-columns:repeat(auto-fit,minmax(150px,1fr));gap:10px;
margin-bottom:16px}
.figures div,.table,.note,.charts{background:var(--card);border:1px solid var(--rule);
border-radius:8px}
.figures div{padding:12px 14px}
.figures dt,.figures .detail{color:var(--quiet);font-size:13px;font-weight:400}
.figures dd{font-size:24px;font-weight:600;line-height:1.35}
.good{--level:var(--good)}.info{--level:var(--info)}.warn{--level:var(--warn)}
.bad{--level:var(--bad)}
.note{border-left:4px solid var(--level);padding:10px 16px;margin:8px 0}
.note h3{color:var(--level)}
.table{overflow-x:auto;margin:8px 0}
table{width:100%;border-collapse:collapse;font-size:14px;font-variant-numeric:tabular-nums}
th,td{padding:7px 14px;text-align:left;vertical-align:top;overflow-wrap:break-word;max-width:42em}
th{color:var(--quiet);font-size:13px;font-weight:600;vertical-align:bottom}
td{border-top:1px solid var(--rule)}
tfoot td{font-weight:600;border-top-width:2px}
.number{text-align:right}td.number{white-space:nowrap}
.meter{display:inline-block;width:56px;height:6px;margin:0 0 2px 8px;border-radius:3px;
background:var(--rule);overflow:hidden}
.meter i{display:block;height:100%;background:var(--info)}
.charts{padding:14px 28px 14px 16px;margin:8px 0}
.legend{display:flex;flex-wrap:wrap;gap:2px 16px;padding:0;list-style:none;font-size:13px}
.legend svg{width:20px;height:9px;margin-right:6px}
figcaption{margin-top:12px;font-size:14px;font-weight:600}
figcaption span{color:var(--quiet);font-weight:400}
.plot{display:block;width:calc(100% - 48px);margin:14px 0 28px 48px;overflow:visible}
.plot svg{overflow:visible}
.plot text{fill:var(--quiet);font-size:12px}
.grid{stroke:var(--rule);shape-rendering:crispEdges}
.line{fill:none;stroke-width:1.6;stroke-linejoin:round;stroke-linecap:round;
vector-effect:non-scaling-stroke}
.dots{stroke-width:4;stroke-dasharray:none}
.mark line{stroke:var(--level);stroke-dasharray:3 3;opacity:.7}
.mark circle{fill:var(--level)}
.mark text{fill:var(--card);font-size:10px;font-weight:700}
.marks{display:grid;grid-template-columns:auto auto 1fr;gap:3px 10px;font-size:13px}
.marks b{align-self:start;min-width:18px;margin-top:1px;border-radius:9px;background:var(--level);
color:var(--card);font-size:11px;line-height:18px;text-align:center}
.marks time{color:var(--quiet);white-space:nowrap;font-variant-numeric:tabular-nums}
@media(max-width:700px){main{padding:20px 12px}.minor{display:none}}
@media print{body{background:none}*{print-color-adjust:exact}
figure,.note,tr{break-inside:avoid}h2{break-after:avoid}}
"""
