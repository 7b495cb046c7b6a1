"""The links that move or zoom a page's period, and the texts of the fields From and To."""

import re
import time
from collections.abc import Iterator
from datetime import datetime

from gpumon.config.periods import parse_period, parse_whole_period
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, HOUR, MINUTE, SECOND, Period, epoch_seconds, local_datetime
from gpumon.views.html.links import Address, Link

MAX_DAYS, MAX_ROWS = 400, 5000  # the longest period of a page, and its longest table
_URL_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"))


def nearby_links(
    here: Address, default_since: str = "24h", zooms: bool = False, now_ns: int | None = None
) -> list[Link]:
    """Returns Earlier, Later and the zooms. They need only the address, so an empty page has them.

    A chart that `zooms` moves by half of its period. Any other page moves by all of it.
    """
    now_ns = now_ns or time.time_ns()
    whole, since, until = (here.get(name).strip() or None for name in ("period", "since", "until"))
    try:
        start_ns, end_ns = parse_period(
            since if whole or since or until else default_since, until, now_ns, whole
        )
    except UsageError:
        return []
    # Links have whole seconds.
    now_ns, start_ns, end_ns = (t // SECOND * SECOND for t in (now_ns, start_ns, end_ns))
    length = max(SECOND, end_ns - start_ns)
    half = max(SECOND, length // (2 * SECOND) * SECOND)

    def moved(label: str, new_start_ns: int, new_length: int) -> Link:
        if new_start_ns + new_length < now_ns:
            first_ns = max(0, new_start_ns)
            return Link(label, here.during(Period(first_ns, first_ns + new_length)))
        return Link(label, here.but(period=None, since=_duration(new_length), until=None))

    if whole:
        links = list(_calendar_links(here, whole, now_ns))
    else:
        step = half if zooms else length
        links = [moved("Earlier", start_ns - step, length)] if start_ns else []
        links += [moved("Later", start_ns + step, length)] if end_ns < now_ns else []
    if zooms and length >= 2 * MINUTE:
        links.append(moved("Zoom in", start_ns + half // (2 * SECOND) * SECOND, half))
    if zooms and (wider := min(2 * length, MAX_DAYS * DAY)) > length:
        links.append(moved("Zoom out", start_ns - half, wider))
    return links


def _calendar_links(here: Address, text: str, now_ns: int) -> Iterator[Link]:
    """A whole day, week or month leads to the one before it and the one after it."""
    shown = parse_whole_period(text, now_ns)
    for label, other in (("Earlier", shown.before()), ("Later", shown.after())):
        if 0 <= other.period.start_ns < now_ns:
            yield Link(label, here.but(period=other.code))


def _duration(length_ns: int) -> str:
    return next(f"{length_ns // unit}{name}" for unit, name in _UNITS if length_ns % unit == 0)


def field_time(text: str) -> str:
    """Turns a link's time in UTC into the page's local time. Any other text stays as typed."""
    if not _URL_TIME.fullmatch(text):
        return text
    try:
        seconds = datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
        local = local_datetime(seconds)
        plain = local.replace(tzinfo=None, fold=0)
        # When the clocks go back, an hour comes twice. The second one needs its offset.
        shown = plain if epoch_seconds(plain) == seconds else local
    except (ValueError, OverflowError):
        return text
    return shown.isoformat(" ", "seconds" if shown.second else "minutes")
