import random
from datetime import date, timedelta

import pytest

from gpumon.accounting.budget_file import read_budgets
from gpumon.accounting.budgets import Budget
from gpumon.model.errors import UsageError

NOVEMBER = (date(2026, 11, 1), date(2026, 11, 30))
HOURS, MONEY = (Budget("imaging", None, unit, 1500, *NOVEMBER) for unit in ("gpu_hours", "money"))
MONTHLY = Budget(None, "vision", "gpu_hours", 40, None, None, "month")


def read(tmp_path, text, currency="EUR"):
    (path := tmp_path / "budgets.csv").write_text(text)
    return read_budgets(path, currency)


@pytest.mark.parametrize(
    ("text", "budgets"),
    [
        ("project,gpu_hours,from,until\nimaging,1500,2026-11-01,2026-11-30", [HOURS]),
        ("project,gpu_hours,from,until\nimaging,1500,2026-11,2026-11", [HOURS]),
        ("project,GPU-hours,period\nimaging,1500,November 2026", [HOURS]),
        ("project,budget,period\nimaging,1500 h,2026-11", [HOURS]),
        ("project,budget,unit,period\nimaging,1500,GPU-hours,2026-11", [HOURS]),
        ("project,budget,currency,period\nimaging,1500,EUR,2026-11", [MONEY]),
        ("project,gpu_hours,money,currency,period\nimaging,1500,1500,EUR,2026-11", [HOURS, MONEY]),
        ("Grants\n\nProject;Budget (€);Start;End\nimaging;1.500,00;1.11.2026;30.11.2026", [MONEY]),
        ("User,Hours,Every\nvision,40,Month", [MONTHLY]),
        ("user,hours,period\nvision,40,monthly", [MONTHLY]),
        ("user,hours,until,every\nvision,40,9999-12-31,per month", [MONTHLY]),
        ("user,hours,every", []),
    ],
)
def test_the_forms_of_a_budget(tmp_path, text, budgets):
    assert read(tmp_path, text) == budgets


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,hours,every\n,40,month", "line 2: it names no project and no user"),
        ("user,hours,every\nvision,,month", "line 2: it has no amount"),
        ("user,hours\nvision,40", "line 2: it has no period"),
        ("user,hours,until\nvision,40,2026-11-30", "line 2: it has no period"),
        ("user,hours,every\nvision,40,fortnight", "'fortnight' is not a period"),
        ("user,hours,period\nvision,40,last month", "'last month' is not a period"),
        ("user,hours,from,every\nvision,40,2026-11-01,2 months", "does not say how"),
        ("user,hours,from,until\nvision,40,2026-12-01,2026-11-30", "before it begins"),
        ("user,budget,every\nvision,40,month", "the unit of '40' is not clear"),
        ("user,hours,every\nvision,40 EUR,month", "is not clear"),
        ("user,budget,unit,every\nvision,40,kWh,month", "'kWh' is not a unit"),
        ("user,money,every\nvision,$40,month", r"is in \$, but costs are in EUR"),
        ("user,money,currency,every\nvision,40,USD,month", "is in USD, but costs are in EUR"),
        ("user,hours,every\nvision,40,month\nvision,60,month", "line 3: line 2 has a budget"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


def test_two_currencies_are_refused_even_if_the_costs_have_none(tmp_path):
    with pytest.raises(UsageError, match="line 3: this amount is in USD"):
        read(tmp_path, "user,money,every\nvision,4 EUR,month\nspeech,4 USD,month", None)


@pytest.mark.parametrize(
    ("first", "every", "day", "period"),
    [
        (None, "week", "2026-11-04", "2026-11-02 2026-11-08"),
        (None, "month", "2028-02-29", "2028-02-01 2028-02-29"),
        ("2026-07-01", "year", "2027-06-30", "2026-07-01 2027-06-30"),
        ("2026-07-01", "year", "2027-07-01", "2027-07-01 2028-06-30"),
        ("2026-01-31", "month", "2026-03-01", "2026-02-28 2026-03-30"),
        ("2026-07-01", "year", "2020-01-01", "2026-07-01 2027-06-30"),
    ],
)
def test_a_budget_repeats_from_its_first_day_or_by_the_calendar(first, every, day, period):
    budget = MONTHLY._replace(first_day=first and date.fromisoformat(first), every=every)
    assert " ".join(map(str, budget.period_on(date.fromisoformat(day)))) == period


def test_the_periods_of_a_repeating_budget_adjoin():
    chance = random.Random(1)
    for _ in range(500):
        origin = date(2024, 1, 1) + timedelta(chance.randrange(800))
        every = chance.choice(["day", "week", "month", "quarter", "year"])
        budget = MONTHLY._replace(first_day=chance.choice([origin, None]), every=every)
        day = origin + timedelta(chance.randrange(2000))
        first, last = period = budget.period_on(day)
        assert first <= day <= last
        assert budget.period_on(first) == period == budget.period_on(last)
        assert budget.period_on(last + timedelta(1)).first == last + timedelta(1)
