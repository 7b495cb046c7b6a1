"""Compares a release's answers with today's, by their keys, codes and numbers."""

import contextlib
import csv
import json

import pytest

from tests.web.client import get

# gpumon writes these sentences when it is asked, so only their keys must stay.
WORDING = {"notes", "warnings", "filters", "error", "title", "evidence", "advice", "next_time"}


def ask(gpumon, words):
    """What a command prints. `health` has an answer also if its status is 1 or 2."""
    result = gpumon(*words)
    assert result.returncode in ((0, 1, 2) if words[0] == "health" else (0,)), result.stderr
    assert result.stdout, result.stderr
    return json.loads(result.stdout) if "--json" in words else result.stdout


def ask_server(port, route):
    reply = get(port, route)
    return {"status": reply.status, "body": reply.text if ".csv" in route else reply.json}


def differences(old, new, path=""):
    """Where `new` lacks or changes a part of `old`. It may have more keys and more columns."""
    if isinstance(old, dict) and isinstance(new, dict):
        # Beside an outcome, the verdict is a sentence. Elsewhere it is the stored text.
        free = WORDING | ({"verdict"} if "outcome" in old else set())
        free |= {"name"} if "limit" in old else set()  # of a counter on a board's sheet
        for key, value in old.items():
            if key not in new:
                yield f"{path}.{key} is gone"
            elif key not in free:
                yield from differences(value, new[key], f"{path}.{key}")
            elif type(value) is not type(new[key]):
                yield f"{path}.{key} has another type"
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path} had {len(old)} items, and has {len(new)}"
        else:
            for number, pair in enumerate(zip(old, new, strict=True)):
                yield from differences(*pair, f"{path}[{number}]")
    elif _is_csv(old) and isinstance(new, str):
        yield from differences(rows(old), rows(new), path)
    elif new != (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old):
        yield f"{path} was {old!r}, and is {new!r}"


def rows(text):
    """Of a CSV, with numbers where the cells have them."""
    return [
        {column: _number_or_text(cell) for column, cell in row.items()}
        for row in csv.DictReader(text.splitlines())
    ]


def _is_csv(value):
    return isinstance(value, str) and "format_version" in value.partition("\n")[0]


def _number_or_text(cell):
    with contextlib.suppress(ValueError):
        return float(cell)
    return cell
