"""The library's names and the schema are kept. No test here runs a command or a server."""

import pytest

from tests.library import conftest as library
from tests.releases import surface
from tests.releases.answers import differences
from tests.releases.recorded import ever_offered, releases, surface_of

driver = library.driver  # no monitor outlives it
each_release = pytest.mark.parametrize("release", releases(), ids=lambda folder: folder.name)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_signatures(released, current):
    return {
        name: (old, current.get(name, "gone"))
        for name, old in released.items()
        if name not in current or not takes_every_old_call(old, current[name])
    }


def takes_every_old_call(old, new):
    if old is None or new is None:
        return old == new
    in_order = [parameter for parameter in old if parameter[1] in POSITIONAL]
    added = [parameter for parameter in new if parameter not in old]
    return (
        new[: len(in_order)] == in_order
        and all(parameter in new for parameter in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda a, c=2, b=1, *, d=3: 0, False),
        (lambda a, b=2, *, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_the_comparison_of_signatures_finds_each_kind_of_break(new, is_kept):
    old = surface.parameters(lambda a, b=1, *, d=3: 0)
    assert takes_every_old_call(old, surface.parameters(new)) == is_kept


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ({"a": 1.0}, {"a": 1, "b": 2}, True),
        ({"a": 1.0}, {"a": 1.001}, False),
        ({"a": None}, {}, False),
        ({"a": [1]}, {"a": [1, 2]}, False),
        ({"notes": ["Old words."]}, {"notes": []}, True),
        ({"notes": []}, {"notes": "New words."}, False),
        ({"notes": []}, {}, False),
        ({"outcome": "a", "verdict": "old"}, {"outcome": "a", "verdict": "new"}, True),
        ({"verdict": "stored"}, {"verdict": "changed"}, False),
        ("a,format_version\n2,1\n", "b,a,format_version\n3,2.0,1\n", True),
        ("a,format_version\n2,1\n", "b,format_version\n2,1\n", False),
        ("a,format_version\n2,1\n", "a,format_version\n", False),
    ],
)
def test_the_comparison_of_answers_allows_only_additions_and_new_wording(old, new, is_kept):
    assert (not list(differences(old, new))) == is_kept


def test_fields_tags_and_event_kinds_are_kept():
    assert ever_offered("schema") - set(surface.schema()) == set()


@each_release
def test_python_signatures_are_kept(release, driver):
    current = surface.signatures() | surface.returned_objects(driver)
    assert broken_signatures(surface_of(release)["signatures"], current) == {}


@pytest.mark.frameworks
@each_release
def test_the_callbacks_signatures_are_kept(release, driver, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    assert broken_signatures(surface_of(release)["callbacks"], surface.callbacks()) == {}
