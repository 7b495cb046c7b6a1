"""The bands above a host's charts, which show who held each GPU when, and when it was slowed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpumon.model.formats import first_few
from gpumon.model.periods import SECOND
from gpumon.model.states import IDLE_SHARE_PERCENT
from gpumon.queries.holdings import Holding
from gpumon.queries.host import THROTTLE_FIELDS, HostPast
from gpumon.views.html.charts import Band, BandSpan
from gpumon.views.html.fleet import by_numbers

MIN_THROTTLED_SHARE = 0.02
MIN_SPAN_SECONDS = 0.5  # a shorter gap or overlap comes from the jitter of the ticks
MAX_NAMED = 3
# The CSS class and the text for each of THROTTLE_FIELDS.
_THROTTLE_STYLES = (
    ("slowed", "slowed by heat"),
    ("slowed", "slowed by the hardware"),
    ("capped", "at its power limit"),
)
_HUES = 12  # as in site.css; each has a pale and a deep shade


def holder_bands(history: HostPast) -> list[Band]:
    """Returns a band for each GPU. Adjoining spans that look the same are joined."""
    spans: dict[str | None, list[BandSpan]] = {point.tag("gpu"): [] for point in history.means}
    for gpu, span in (*_holder_spans(history), *_throttle_spans(history)):
        band = spans.setdefault(gpu, [])
        if band and band[-1][2:] == span[2:] and span.start - band[-1].end < MIN_SPAN_SECONDS:
            span = span._replace(start=band.pop().start)
        band.append(span)
    bands = [Band(f"GPU {gpu}", own) for gpu, own in spans.items()]
    return sorted(bands, key=lambda band: by_numbers(band.label))


def job_text(holding: Holding) -> str:
    job = f"(job {job_id})" if (job_id := holding.tag("job_id")) else None
    return " ".join(filter(None, (holding.tag("command"), job)))


def _holder_spans(history: HostPast) -> Iterator[tuple[str | None, BandSpan]]:
    """Yields each time in which a GPU's holders stay the same, with all of those holders."""
    starts: defaultdict[str | None, dict[int, list[Holding]]] = defaultdict(dict)
    for each in history.holdings:
        starts[each.tag("gpu")].setdefault(each.period.start_ns, []).append(each)
        starts[each.tag("gpu")].setdefault(each.period.end_ns, [])
    for gpu, starting in starts.items():
        holders: list[Holding] = []
        for start_ns, end_ns in pairwise(sorted(starting)):
            holders = [h for h in holders if h.period.end_ns > start_ns] + starting[start_ns]
            if holders and end_ns - start_ns >= MIN_SPAN_SECONDS * SECOND:
                yield gpu, BandSpan(start_ns / SECOND, end_ns / SECOND, *_look(holders))


def _user_style(user: str) -> str:
    """The colour follows from the name alone, so it is the same on every page and on every day."""
    hue, shade, *_ = hashlib.blake2s(user.encode(errors="replace")).digest()
    return f"owner-{hue % _HUES} {'deep' if shade % 2 else 'pale'}"


def _look(holders: Sequence[Holding]) -> tuple[str, str, str]:
    """Returns the style, the label and the text. Of several users, none is put first."""
    users = sorted({holder.tag("user") or "" for holder in holders})
    colour = "several" if users[1:] else _user_style(users[0])
    is_idle = all(
        100 * (holder.idle_seconds or 0) >= IDLE_SHARE_PERCENT * holder.held_seconds
        for holder in holders
    )
    style, idle = (f"held {colour} idle", " (idle)") if is_idle else (f"held {colour}", "")
    owners = sorted({f"{h.tag('user') or 'held'} {job_text(h)}".rstrip() for h in holders})
    label = first_few(users, MAX_NAMED) or "held"
    return style, label + idle, first_few(owners, MAX_NAMED, "; ") + idle


def _throttle_spans(history: HostPast) -> Iterator[tuple[str | None, BandSpan]]:
    for step in history.throttling or ():
        start, end = step.time_ns / SECOND, (step.time_ns + history.step_ns) / SECOND
        for field, (style, text) in zip(THROTTLE_FIELDS, _THROTTLE_STYLES, strict=True):
            if step.fields.get(field, 0) >= MIN_THROTTLED_SHARE:
                yield step.tag("gpu"), BandSpan(start, end, style, "", text)
                break
