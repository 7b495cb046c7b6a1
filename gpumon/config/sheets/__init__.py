"""Reads the small CSV files that people keep in spreadsheets: prices, projects and budgets."""

from gpumon.config.sheets.columns import FIRST_DAY_NAMES, LAST_DAY_NAMES, Column, Kind
from gpumon.config.sheets.reader import read_sheet
from gpumon.config.sheets.rows import Row
from gpumon.config.sheets.watched import WatchedFile

__all__ = [
    "FIRST_DAY_NAMES",
    "LAST_DAY_NAMES",
    "Column",
    "Kind",
    "Row",
    "WatchedFile",
    "read_sheet",
]
