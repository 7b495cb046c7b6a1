"""Writes the kinds and thresholds of docs/verdicts.md from the modules in gpumon/jobs/findings/."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

from gpumon.jobs import coverage, findings, gpu_trace, in_step, resource_limits, work
from gpumon.model import states

PAGE = Path(__file__).parents[1] / "docs/verdicts.md"
# A threshold is a number in capitals, below a comment that says what it means.
THRESHOLD = re.compile(r"^# (.+)\n([A-Z_]+) = ([\d.]+)$", re.MULTILINE)


def kind_modules():
    return {
        name: importlib.import_module(f"{findings.__name__}.{name}") for name in findings.kinds()
    }


def kinds_list():
    yield "Findings are listed in this order:\n"
    for name, module in kind_modules().items():
        item = f"- **{module.KIND.title}** (`{name}`). {' '.join(module.__doc__.split())}"
        yield textwrap.fill(item, 120, subsequent_indent="  ", break_on_hyphens=False)


def thresholds_table():
    yield "| For | Name | Value | Meaning |\n|---|---|---|---|"
    general = [("all", work), ("all", gpu_trace), ("all", coverage), ("`straggler`", in_step)]
    general.append(("`starved`, `waiting`, `oversized`", resource_limits))
    for owner, module in general + [(f"`{name}`", each) for name, each in kind_modules().items()]:
        source = inspect.getsource(module) + inspect.getsource(states)  # it may import a threshold
        for meaning, name, value in THRESHOLD.findall(source):
            if hasattr(module, name):
                yield f"| {owner} | `{name}` | {value} | {meaning} |"


def page():
    """Returns the page with a fresh list and table. Each replaces the block below its header."""
    text = PAGE.read_text()
    for header, *rows in (kinds_list(), thresholds_table()):
        before, _, rest = text.partition(header)
        after = rest.partition("\n\n")[2]
        text = before + "\n".join([header, *rows]) + "\n\n" + after
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
