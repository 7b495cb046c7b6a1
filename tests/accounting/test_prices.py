"""Prices with dates, and how their file combines with the settings."""

import random
from datetime import date, timedelta
from pathlib import Path

import pytest

from gpumon.accounting.amounts import Amounts
from gpumon.accounting.prices import Use, prices_of, prices_or_problem
from gpumon.config.settings import load_settings
from gpumon.model.calendar import day_start_ns
from gpumon.model.errors import UsageError
from gpumon.model.periods import HOUR, Period

HEADER = "from,model,gpu_hour_price,kwh_price,until\n"
AN_HOUR = Amounts(3600, joules=3.6e6)  # with 1 kWh


def prices(*lines, **arguments):
    Path("prices.csv").write_text(HEADER + "\n".join(lines))
    Path("file.env").write_text("GPUMON_PRICES=prices.csv")
    return prices_of(load_settings(arguments, env_file="file.env"))


def midnight(day):
    return day_start_ns(date.fromisoformat(day))


def cost(found, day, model="NVIDIA H100 80GB"):
    return found.cost_at([(midnight(day), model, AN_HOUR)])


def test_a_price_holds_from_its_day_until_the_next_one_for_its_model():
    found = prices("2026-07-01,h100,2", "2026-01-01,H100,3", "2026-03-01,,1,0.25")
    days = ("2025-12-31", "2026-01-01", "2026-03-01", "2026-06-30", "2026-07-01")
    assert [cost(found, day) for day in days] == [None, 3, 3.25, 3.25, 2.25]
    assert [cost(found, day, "T4") for day in days] == [None, None, 1.25, 1.25, 1.25]
    assert "no price holds before 2026-01-01" in found.why_unknown(["H100"])


def test_after_a_prices_last_day_the_one_before_holds_again():
    found = prices(",H100,3", "2026-08-01,H100,0,,2026-08")
    assert [cost(found, day) for day in ("2026-07-31", "2026-08-31", "2026-09-01")] == [3, 0, 3]


def test_a_line_with_a_later_date_changes_nothing_before_it():
    rng = random.Random(0)
    for _ in range(30):
        lines, day, before = [], date(2026, 1, 1), None
        for _ in range(6):
            day += timedelta(rng.randrange(1, 40))
            model = rng.choice(["H100", "H100 80GB", "T4", ""])
            lines.append(f"{day},{model},{rng.random():.2f}" if model else f"{day},,,0.3")
            past, found = Period(0, day_start_ns(day)), prices(*lines)
            assert before is None or found.within(past) == before.within(past)
            before = found


def test_a_setting_holds_until_the_file_takes_over(monkeypatch):
    monkeypatch.setenv("GPUMON_GPU_HOUR_PRICE", "1")
    found = prices("2026-01-01,,3")
    assert [cost(found, "2025-12-31"), cost(found, "2026-01-01")] == [1, 3]


def test_a_typed_price_replaces_that_price_of_the_file():
    assert cost(prices("2026-01-01,H100,3,0.25", gpu_hour_price="5"), "2026-05-01") == 5.25
    assert cost(prices("2026-01-01,H100,3", prices="prices.csv", price="1"), "2026-05-01") == 4
    with pytest.raises(UsageError, match="Drop one"):
        prices("2026-01-01,H100,3", prices="prices.csv", gpu_hour_price="5")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([",H100,2", ",h100,3"], "line 3: line 2 has another price for h100"),
        ([",H100,2,0.3", ",T4,1,0.4"], "line 3: line 2 has another price for a kWh"),
        ([",H100,,0.3"], "line 2: H100 has no gpu_hour_price"),
        ([",kWh,0.3"], "line 2: .* a column of its own"),
        ([",H100,€2", ",T4,$1"], r"line 3: this amount is in \$, but costs are in €"),
        (["2026-02-01,H100,2,,2026-01-01"], "line 2: its last day is before"),
        ([], "has no price"),
    ],
)
def test_an_unclear_price_is_refused(lines, message):
    with pytest.raises(UsageError, match=message):
        prices(*lines)


def test_the_currency_comes_from_the_setting_or_else_from_the_file():
    assert prices(",H100,$2").money(1234.5) == "$1,234.50"
    assert prices(",H100,$2", currency="cad").money(1234.5) == "1,234.50 CAD"


def test_use_across_a_change_needs_the_amounts_at_that_time():
    found, change_ns = prices(",,1", ",H100,3", "2026-07-01,H100,2"), midnight("2026-07-01")
    period = Period(change_ns - HOUR, change_ns + HOUR)
    assert found.cost_over([Use("H100", period, AN_HOUR, {change_ns: Amounts(900)})]) == 2.25
    assert found.cost_over([Use("H100", period, AN_HOUR)]) is None
    assert found.cost_over([Use("T4", period, AN_HOUR)]) == 1


def test_one_wrong_price_gives_no_cost_at_all(monkeypatch):
    monkeypatch.setenv("GPUMON_PRICE", "0,30")
    found = prices_or_problem(load_settings({"gpu_hour_price": "2"}))
    assert cost(found, "2026-01-01") is None
    assert "GPUMON_PRICE: '0,30'" in found.why_unknown([])


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("Preise für 2027\nmodel;price\nH100;2,50 €", "€"),
        ("model;price\nH100;2,50\xa0€", "€"),
        ("model;Price (€/h)\nH100;2,50", "€"),
        ("model,price\nH100,£2.50", "£"),
    ],
)
def test_a_file_in_the_windows_encoding_keeps_its_currency(text, sign):
    Path("prices.csv").write_bytes(text.encode("cp1252"))
    assert prices_of(load_settings({"prices": "prices.csv"})).money(2.5) == f"{sign}2.50"
    with pytest.raises(UsageError, match=f"is in {sign}, but costs are in USD"):
        prices_of(load_settings({"prices": "prices.csv", "currency": "USD"}))
