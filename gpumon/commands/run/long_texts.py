"""Adds a run's verdict and details to its `run_end` event, as far as every store can take them."""

from gpumon.jobs.details import Details, details_fields
from gpumon.jobs.profile.wording import waiting_sentences
from gpumon.jobs.stored_verdict import MAX_LENGTH
from gpumon.model.catalogue import EVENT
from gpumon.model.errors import log
from gpumon.model.points import Fields, Point, Tags, valid_fields
from gpumon.model.summary_fields import RUN_PREFIX, THROUGHPUT_FIELDS
from gpumon.storage.influx.texts import MAX_LABEL_BYTES

# VictoriaMetrics keeps texts in labels, and silently drops a point with over 30 labels. Besides
# the user's tags, an event has four: its name, the database, the host and its kind.
_FREE_LABELS = 26
_SPARE_BYTES = 100  # for the event's time, and the names of the texts
_MAX_SENTENCE = 400  # characters; a function may have a name of any length


def with_long_texts(end: Point, verdict: str | None, details: Details, tags: Tags) -> Point:
    """`verdict` is the whole verdict as text, if that is to be stored."""
    end = end.with_fields(_summary_fields(details))
    used = sum(len(f"\t{name}={value}".encode()) for name, value in end.fields.items())
    room = (_FREE_LABELS - len(tags)) * MAX_LABEL_BYTES - used - _SPARE_BYTES
    if verdict and len(verdict) > room:
        log.warning("The run is stored without its evidence. Fewer tags leave more room for that.")
    elif verdict:
        end, room = end.with_fields({"run_verdict": verdict}), room - len(verdict)
    return end.with_fields(details_fields(details, min(room, MAX_LENGTH)))


def _summary_fields(details: Details) -> Fields:
    """Repeats the main details as plain fields, because a dashboard cannot read JSON."""
    fields: Fields = {}
    if work := details.throughput:
        fields = {name: getattr(work, name.removeprefix(RUN_PREFIX)) for name in THROUGHPUT_FIELDS}
    if details.profile and details.profile.gpus:
        fields["run_summary_profile"] = next(waiting_sentences(details.profile))[:_MAX_SENTENCE]
    return valid_fields(EVENT, fields)
