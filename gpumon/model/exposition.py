"""The names under which /metrics serves the fields, and by which a scraper's copy is read."""

import re

from gpumon.model.catalogue import CATALOGUE
from gpumon.model.metric import AMOUNT, LEDGER

INFO = "info"  # a measurement's texts are the labels of this series
SINCE = "counted_since"  # a ledger counter's label: with it, no series ever falls
# The others change all the time, or describe the store.
INFO_FIELDS = {
    measurement: [
        name
        for name, row in rows.items()
        if row.type is str and name not in ("pids", "problem_reason")
    ]
    for measurement, rows in CATALOGUE.items()
}
# A scrape would miss some of the ledger's intervals, so it gets their running totals.
TOTALS = {
    measurement: {
        name: f"booked_{name.replace('_delta', '')}_total"
        for name, row in rows.items()
        if row.kind is AMOUNT and row.written == LEDGER
    }
    for measurement, rows in CATALOGUE.items()
}


def legal_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]|^(?=\d)", "_", name)
