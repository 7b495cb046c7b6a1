"""The files of prices, projects and budgets, as spreadsheets save them."""

import os
import random
import zipfile
from datetime import date, timedelta
from pathlib import Path

import pytest

from gpumon.config.settings import Settings
from gpumon.config.sheets import FIRST_DAY_NAMES, Column, Kind, WatchedFile, read_sheet
from gpumon.config.sheets.text import MAX_BYTES
from gpumon.model.errors import UsageError
from gpumon.web.files import BillingFiles

FILE = Path("sheet.csv")
COLUMNS = [
    Column("user", ("login name",), is_required=True),
    Column("from", FIRST_DAY_NAMES, Kind.DAY),
    Column("price", ("hourly price",), Kind.RATE),
    Column("budget", (), Kind.NUMBER),
]


def rows_of(content):
    FILE.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sheet(FILE, COLUMNS)


def values(content):
    return [(r.text("user"), r.day("from"), r.number("price")) for r in rows_of(content)]


@pytest.mark.parametrize(
    "content",
    [
        "user,from,price\nzoë,2026-11-03,2.5\n",
        '\ufeffsep=;\r\nPrices\r\n;;\r\nLogin name;Valid From;"Price (€/h)"\r\n'
        "zoë;3.11.26;2,50 €\r\n;;",
        "PRICE_HOURLY\tUser\tstartDate\r$2.50\t zoë \t3 Nov 2026".encode("utf-16"),
        'No,user,from,price,note\n# old\n1,zoë,"Tuesday, November 3, 2026","2,5",2020-01-01\n',
        "Exported:,today\nuser|from|price\nuser|from|price\nzoë|46329|EUR 2.5",
        "user;from;price\nzoë;2026/11/03 00:00;".encode() + "2,50\xa0€".encode("cp1252"),
    ],
)
def test_each_way_to_save_a_sheet_gives_the_same_row(content):
    assert values(content) == [("zoë", date(2026, 11, 3), 2.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,from\n\na,01/02/2026", "line 3: '01/02/2026' under 'from' may have the day or the"),
        ("user,from\na,2026-02-30", "line 2: .* is not a date"),
        ("user,from\na,2026-02-03 14:00", "line 2: .* time of day"),
        ("user;price\na;1.250", "line 2: .* Write 1250 or 1.2500"),
        ("user,price\na,2.500", "line 2: .* thousands mark"),
        ("user,price,budget\na,2,50,", "line 2: a comma seems to split a number"),
        ("user,price\na,-2", "line 2: .* below zero"),
        ("user,price\na,30 ct", "line 2: .* not a number"),
        ("user,price (cents)\na,30", "line 1: .* does not know the column 'price .cents.'"),
        ("user,ab\na,1.2.2026", "line 1: .* Name it from"),
        ("user,price,Hourly price\na,1,2", "line 1: .* both mean price"),
        ("from,price\n2026,1", "line 1: the header has no column user"),
        ("a,2\nuser,price\nb,3", "line 1: this row is above the header"),
        ('user,price\n"a,2\nb,3', "line 2: a quote is not closed"),
        ("user,price\n#REF!,2", "line 2: .* error of the spreadsheet"),
        ("user\n\x1b[31ma", "line 2: .* control character"),
        ("user\nzoë".encode("cp1252"), 'line 2: .* "CSV UTF-8"'),
        ("user\nŁukasz".encode("cp1250"), 'line 2: .* "CSV UTF-8"'),
        ("a,2026-01-01,3", "has no header"),
        ("Benutzer;Preis\na;3", "has no header .* in English"),
        pytest.param("user\n" + "a\n" * MAX_BYTES, "is over 2 MB", id="large"),
    ],
)
def test_what_cannot_be_read_safely_gets_its_line_and_cause(content, message):
    with pytest.raises(UsageError, match=f"^sheet.csv,? {message}"):
        values(content)


def test_a_workbook_a_folder_and_a_pipe_get_a_message():
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("sheet", "")
    os.mkfifo("pipe")
    for name, cause in {"book.xlsx": "workbook", ".": "directory", "pipe": "no header"}.items():
        with pytest.raises(UsageError, match=cause):
            read_sheet(Path(name), COLUMNS)


def test_a_clear_cell_settles_the_unclear_ones():
    assert values("user;from;price\na;01/02/2026;1.250\nb;13/02/2026;0,5")[0][1:] == (
        date(2026, 2, 1),
        1250,
    )
    assert values("user;from;price\na;01/02/2026;1.250\nb;2/13/26;0.5")[0][1:] == (
        date(2026, 1, 2),
        1.25,
    )


@pytest.mark.parametrize("line", ["user;budget\na;10.000", 'user,budget\na,"10,000"'])
def test_a_round_budget_has_no_decimals(line):
    assert rows_of(line)[0].number("budget") == 10_000


@pytest.mark.parametrize("cell", ["2028-02", "02/2028", "Feb-28", "February 2028"])
def test_a_month_has_a_first_and_a_last_day(cell):
    (row,) = rows_of(f"user,from\na,{cell}")
    assert (row.day("from"), row.last_day("from")) == (date(2028, 2, 1), date(2028, 2, 29))


def test_random_sheets_are_read_rightly_or_refused():
    rng, read = random.Random(0), 0
    for _ in range(400):
        decimal, group = rng.choice([".,", ",.", ", ", ".'", (".", ""), (",", "")])
        form = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y"])
        places, separator = rng.randrange(5), rng.choice(";\t")
        rows = [
            ("a", date(2020, 1, 1) + timedelta(rng.randrange(4000)), 10 ** rng.uniform(-1, 7))
            for _ in range(rng.randrange(1, 4))
        ]
        marks = str.maketrans({".": decimal, ",": group})
        lines = [(u, f"{d:{form}}", f"{p:,.{places}f}".translate(marks)) for u, d, p in rows]
        try:
            found = values("\n".join(map(separator.join, [("user", "from", "price"), *lines])))
        except UsageError as error:
            assert " may have " in str(error)
            continue
        read += 1
        assert found == [(user, day, round(price, places)) for user, day, price in rows]
    assert read > 300


def test_any_text_gives_rows_or_a_message():
    rng = random.Random(0)
    pieces = [*'0123456789,,;;.."\n\n\r/-e €#²٣', "nov", "2026", "99999999999", "\ufeff"]
    for _ in range(1500):
        text = "user;from;price\n" + "".join(rng.choices(pieces, k=rng.randrange(14)))
        try:
            values(text)
        except UsageError as error:
            assert str(error).startswith("sheet.csv")


def test_a_watched_file_follows_edits_and_reports_a_bad_one_once(caplog):
    watched = WatchedFile(FILE, lambda path: read_sheet(path, COLUMNS)[0].number("price"))
    with pytest.raises(UsageError, match=FILE.name):
        watched.current()
    FILE.write_text("user,price\na,1")
    assert watched.current() == 1
    FILE.write_text("user,price\na,dear")
    pages = BillingFiles(Settings(prices=FILE), shows_owners=True)
    assert all("line 2" in pages.prices().problem for _ in range(2))
    assert caplog.text.count("'dear'") == 1
    with pytest.raises(UsageError, match="line 2"):
        watched.current()
    FILE.write_text("user,price\na,25")
    assert watched.current() == 25
