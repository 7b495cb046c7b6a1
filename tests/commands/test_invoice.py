"""A bill across a change of price: every command and every format gives the same amount."""

import codecs
import csv
import io
import json
import os
import random
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpumon.model.periods import DAY
from gpumon.queries.invoice import invoice_cents, row_cents
from gpumon.queries.usage import Usage, UsageTable, usage_sum
from tests.queries.test_report_jobs import OTHER_H100, job, record
from tests.stores import Store, at

# In this zone the year 2026 begins an hour and a half into the stored data.
ZONE = {"TZ": "WEST+1:30"}
PRICES = "Valid from;GPU;Price/h\n2025;T4;1\n01.12.2025;H100;1,111 €\n01.01.2026;H100;3,33 €\n"
DAYS = ("--since=2025-12-31", "--until=2026-01-02")
LONG_ID = "12345678901234567890"
JOBS = [
    job(hours=(0.5, 2.5), user="zoë", owner={"job_id": LONG_ID}),
    job([OTHER_H100], (0, 1), "=1+1", job_program_id="early"),
    job([OTHER_H100], (2, 3), job_program_id="late"),
]
COSTS = {LONG_ID: 1.111 + 3.33, "early": 1.111, "late": 3.33}


def lab_in(store, gpumon):
    record(store, JOBS)
    Path("prices.csv").write_text(PRICES)

    def ask(*words):
        result = gpumon(*words, "--prices=prices.csv", *store.arguments, env=ZONE)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in words else result.stdout

    return ask


def test_report_jobs_and_job_agree_across_a_change_of_price(store, gpumon):
    ask = lab_in(store, gpumon)
    report = ask("report", *DAYS, "--by=job", "--json")
    held = {row["job"]: row["cost"] for row in report["rows"] if row["kind"] == "held"}
    assert held == pytest.approx(COSTS, abs=0.19)  # an interval counts at its end
    listed = ask("jobs", *DAYS, "--json")["jobs"]
    assert {each["id"]: each["cost"] for each in listed} == pytest.approx(held)
    opened = ask("job", LONG_ID, "--json")
    assert [opened["total"]["cost"], opened["gpus"][0]["cost"]] == pytest.approx(
        [held[LONG_ID]] * 2
    )
    days = [
        ask("jobs", f"--period={day}", "--json")["jobs"] for day in ("2025-12-31", "2026-01-01")
    ]
    pieces = [each["in_period"] for jobs in days for each in jobs if each["id"] == LONG_ID]
    assert [each["cost"] / each["gpu_hours"] for each in pieces] == pytest.approx([1.111, 3.33])
    assert sum(each["cost"] for each in pieces) == pytest.approx(held[LONG_ID])


def test_where_only_hours_are_left_the_price_changes_with_the_period(tmp_path, gpumon):
    ask = lab_in(store := Store(tmp_path), gpumon)
    store.tidy(at(0) + 40 * DAY)
    whole = ask("report", *DAYS, "--json")["held"]["cost"]
    years = [ask("report", f"--period={year}", "--json")["held"] for year in (2025, 2026)]
    assert [year["cost"] / year["gpu_hours"] for year in years] == pytest.approx([1.111, 3.33])
    assert sum(year["cost"] for year in years) == pytest.approx(whole)
    assert sum(each["cost"] for each in ask("jobs", *DAYS, "--json")["jobs"]) == pytest.approx(
        whole
    )


def test_every_format_and_grouping_has_the_same_invoice(tmp_path, gpumon):
    ask = lab_in(Store(tmp_path), gpumon)
    report = ask("report", *DAYS, "--json")
    cents = report["invoice_cents"]
    assert cents == round(100 * report["held"]["cost"]) < 100 * report["total"]["cost"]
    assert f"To invoice: €{cents / 100:.2f}." in ask("report", *DAYS)
    assert f">€{cents / 100:.2f}<" in ask("report", *DAYS, "--html")
    for words in (["--by=job", "--every=hour"], ["--by=gpu"], ["--by=cause,user", "--every=day"]):
        rows = list(csv.DictReader(io.StringIO(ask("report", *DAYS, "--csv", *words))))
        assert sum(int(row["invoice_cents"]) for row in rows) == cents
        assert {row["invoice_cents"] for row in rows if row["kind"] != "held"} == {"0"}
        assert {row["currency"] for row in rows} == {"EUR"}


def test_time_before_the_first_price_has_no_invoice_and_a_new_line_changes_no_bill(
    tmp_path, gpumon
):
    ask = lab_in(Store(tmp_path), gpumon)
    december = ask("report", "--period=2025-12", "--json")
    Path("prices.csv").write_text(PRICES.replace("01.01.2026", "01.02.2026") + "2026;;9\n")
    assert ask("report", "--period=2025-12", "--json") == december
    Path("prices.csv").write_text("from,price\n2026-01-01,2\n")
    report = ask("report", *DAYS, "--json")
    assert {report["invoice_cents"], *(row["invoice_cents"] for row in report["rows"])} == {None}
    assert any("no price holds before 2026-01-01" in note for note in report["notes"])


def test_only_a_bill_in_a_file_gets_a_byte_order_mark(tmp_path, gpumon):
    ask = lab_in(store := Store(tmp_path), gpumon)
    assert ask("report", *DAYS, "--csv").startswith("kind,")
    for words, start in (([], b"kind,"), (["--currency=EUR"], codecs.BOM_UTF8 + b"kind,")):
        with open("bill.csv", "wb") as file:
            command = [*gpumon.command, "report", *DAYS, "--csv", *words, *store.arguments]
            subprocess.run(command, stdout=file, env=os.environ | ZONE, check=True)
        assert Path("bill.csv").read_bytes().startswith(start)


def test_a_workbook_has_names_as_text_and_amounts_as_numbers(tmp_path, gpumon):
    lab_in(Store(tmp_path), gpumon)("report", *DAYS, "--by=job", "--xlsx=bill.xlsx")
    with zipfile.ZipFile("bill.xlsx") as book:
        texts, sheet = (
            ElementTree.fromstring(book.read(f"xl/{name}.xml"))
            for name in ("sharedStrings", "worksheets/sheet1")
        )
    assert {LONG_ID, "zoë", "=1+1", "EUR"} <= set(texts.itertext())
    assert not sheet.findall(".//{*}f")
    assert "111" in {cell[0].text for cell in sheet.iterfind(".//{*}c") if not cell.get("t")}


def test_rows_add_up_to_the_invoice_and_none_is_off_by_a_cent():
    rng = random.Random(0)
    for _ in range(300):
        costs = [
            rng.choice([0, 0.005, 0.1, rng.expovariate(1)]) for _ in range(rng.randrange(1, 30))
        ]
        invoices = set()
        for _ in range(2):
            rng.shuffle(costs)
            held = {(str(index),): Usage(1, cost=cost) for index, cost in enumerate(costs)}
            total = usage_sum(held.values())
            table = UsageTable(None, False, held, total, None, None, total)
            cents = row_cents(table, [table])
            invoices |= {invoice_cents(table), sum(cents)}
            assert all(abs(own - 100 * cost) < 1 for own, cost in zip(cents, costs, strict=True))
        assert len(invoices) == 1
