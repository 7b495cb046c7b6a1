"""The manual's links, and the examples in the public docstrings."""

import importlib
import inspect
import re
import textwrap

import pytest

import gpumon
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = [
    *(f"gpumon.{name}" for name in gpumon.__all__),
    *("gpumon.file.log_context", "gpumon.file.open_log"),
    *("gpumon.influxdb.log_context", "gpumon.visdom.log_context"),
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    for target in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_names_every_page_and_every_picture_is_shown():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
    assert set(ROOT.glob("docs/images/*")) <= {file for page in PAGES for file, _ in links(page)}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_docstring_names_each_argument_and_has_an_example(name):
    module, _, last = name.rpartition(".")
    public = getattr(importlib.import_module(module), last)
    described, example = inspect.getdoc(public).split("Example:\n")
    arguments = [each for each in inspect.signature(public).parameters if each[0] != "_"]
    assert [each for each in arguments if not re.search(rf"\b{each}[:,]", described)] == []
    assert name in example
    compile(textwrap.dedent(example), name, "exec")
