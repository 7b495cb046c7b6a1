"""Checks the files of prices, projects and budgets."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gpumon.accounting.budget_file import read_budgets
from gpumon.accounting.budgets import NO_PRICES
from gpumon.accounting.prices import prices_of, prices_or_problem
from gpumon.accounting.projects import read_projects
from gpumon.config.origins import OriginKind
from gpumon.config.settings import FILE_OPTIONS, Settings
from gpumon.config.shared import HIDDEN_FROM_SERVICES
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import UsageError
from gpumon.model.formats import counted


def has_billing_files(settings: Settings) -> bool:
    return any(getattr(settings, name) for name in FILE_OPTIONS)


def check_billing_files(settings: Settings) -> Iterator[Check]:
    for name, describe in _READERS.items():
        if not (path := getattr(settings, name)):
            continue
        try:
            yield describe(settings, path)
        except UsageError as error:
            yield Check(PROBLEM, str(error))
            continue
        if settings.comes_from(name, OriginKind.MACHINE_FILE) and not is_open_to_all(path):
            yield Check(
                NOTE,
                f"The services and other users may be unable to read {path}. Put it in"
                " /etc/gpumon, with mode 644.",
            )


def is_open_to_all(path: Path) -> bool:
    path = path.resolve()
    if any(map(path.is_relative_to, HIDDEN_FROM_SERVICES)):
        return False
    return bool(os.stat(path).st_mode & 0o004) and all(
        os.stat(folder).st_mode & 0o001 for folder in path.parents
    )


def _check_prices(settings: Settings, path: Path) -> Check:
    prices = prices_of(settings)
    if not (rates := prices.at(time.time_ns())).are_set:
        return Check(NOTE, f"{path} has no price for today, so today's costs are not known.")
    return Check(OK, f"{path}: today's cost is {rates.text(prices.currency)}.")


def _check_projects(_: Settings, path: Path) -> Check:
    users = read_projects(path).by_user
    return Check(OK, f"{path} has the projects of {counted(len(users), 'user')}.")


def _check_budgets(settings: Settings, path: Path) -> Check:
    prices = prices_or_problem(settings)
    budgets = read_budgets(path, prices.currency)
    if not prices.are_set and any(budget.unit == "money" for budget in budgets):
        return Check(PROBLEM, f"{path}: {NO_PRICES}")
    return Check(OK, f"{path} has {counted(len(budgets), 'budget')}.")


_READERS: dict[str, Callable[[Settings, Path], Check]] = {
    "prices": _check_prices,
    "projects": _check_projects,
    "budgets": _check_budgets,
}
