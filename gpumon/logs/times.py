"""Reads times as the logs write them and as spreadsheets write them back."""

import re
from datetime import date, datetime, time, timedelta, timezone

_REMEDY = "Save times as YYYY-MM-DD HH:MM:SS"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_SPREADSHEET_DAYS = re.compile(r"[3-7][0-9]{4}([.,][0-9]+)?")
_WITHOUT_HOUR = re.compile(r"[0-9]{2}:[0-9]{2}[.,][0-9]")  # Excel's form for fractions of seconds
_MOMENT = re.compile(
    r"(?P<day>.{6,20}?)[t ](?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?\s?(?P<half>[ap]m)?"
    r"\s?(?P<zone>z|utc|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)


class TimeLost(Exception):
    """A spreadsheet has removed so much of a time that the moment is no longer known."""


class Times:
    """Reads the times of one file. The times are in UTC, or else local with no zone."""

    def __init__(self, is_utc: bool) -> None:
        self._zone = timezone.utc if is_utc else None
        self._day_first: bool | None = None
        self._last_day = ("", date.min)

    def read(self, cell: str) -> datetime:
        """Returns the cell's time. Raises TimeLost, or ValueError with what is wrong."""
        text = " ".join(cell.lower().split())
        if _SPREADSHEET_DAYS.fullmatch(text):
            if not (days := float(text.replace(",", "."))) % 1 and text.isdecimal():
                raise TimeLost
            start = datetime.combine(_SPREADSHEET_EPOCH, time(), self._zone)
            return start + timedelta(milliseconds=round(days * 86_400_000))
        if _WITHOUT_HOUR.fullmatch(text):
            raise TimeLost
        if not (match := _MOMENT.fullmatch(text)) or (match["zone"] and not self._zone):
            raise ValueError(f"is not a time. {_REMEDY}")
        if match["day"] != self._last_day[0]:
            self._last_day = (match["day"], self._day(match["day"]))
        try:
            return datetime.combine(self._last_day[1], _clock(match), self._zone) - _offset(match)
        except (ValueError, OverflowError):
            raise ValueError(f"is not a time. {_REMEDY}") from None

    def _day(self, text: str) -> date:
        parts = re.findall(r"[0-9]+|[a-z]+", text)
        if re.fullmatch(r"[0-9]{8}", text):
            parts = [text[:4], text[4:6], text[6:]]
        if len(parts) == 3 and len(parts[0]) != 4:
            parts = self._year_first(parts[0], parts[1], parts[2], is_dotted="." in text)
        try:
            year, month, day = parts
            number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
            return date(int(year), number, int(day))
        except ValueError:
            raise ValueError(f"has no valid date. {_REMEDY}") from None

    def _year_first(self, first: str, second: str, year: str, is_dotted: bool) -> list[str]:
        """Returns year, month and day. A clear date settles the order for later dates too."""
        if len(year) != 4:
            raise ValueError(f"has no four-digit year. {_REMEDY}")
        if second.isalpha() or is_dotted or (first.isdecimal() and int(first) > 12):
            self._day_first = True
        elif first.isalpha() or int(second) > 12:
            self._day_first = False
        elif self._day_first is None and int(first) != int(second):
            raise ValueError(f"may have the day or the month first. {_REMEDY}")
        return [year, second, first] if self._day_first else [year, first, second]


def printed_by_date(line: str) -> datetime | None:
    """Returns the time on a line that `date` or nvidia-smi has printed between two samples."""
    text = " ".join(line.lower().split()).strip('#=-*[]",; ')
    if len(text) > 60:
        return None
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", text)
    text = re.sub(r"^([a-z]{3} \d+) (\S+(?: [ap]m)?)(?: \S+)? (\d{4})$", r"\1 \3 \2", text)
    text = re.sub(r"(:\d\d(?: [ap]m)?)(?: (?![ap]m)[a-z]{2,5}| ?[-+][\d:]{2,5})$", r"\1", text)
    try:
        return Times(is_utc=False).read(text) if ":" in text else None
    except (ValueError, TimeLost):
        return None


def _clock(match: re.Match[str]) -> time:
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    return time(hour, int(match["minute"]), int(match["second"] or 0), microsecond)


def _offset(match: re.Match[str]) -> timedelta:
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return -offset if match["sign"] == "-" else offset
