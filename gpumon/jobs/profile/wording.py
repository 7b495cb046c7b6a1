"""The sentences about a profile, for the verdict and for the views."""

from collections.abc import Iterator, Sequence

from gpumon.jobs.profile.stack import frame_label
from gpumon.model.formats import capitalized, duration
from gpumon.model.profile import (
    COLLECTIVE,
    COMPILING,
    LOADING,
    SAVING,
    SYNCHRONIZING,
    Group,
    Place,
    Profile,
    Standstill,
)

ACTIVITIES = {
    LOADING: "loading data",
    SAVING: "saving a checkpoint",
    COLLECTIVE: "in a collective",
    COMPILING: "compiling",
    SYNCHRONIZING: "synchronizing",
}
NAMED_SHARE = 0.1  # of the waiting, from which a place is named in a sentence
FEW_SAMPLES = 30
_NOUNS = {
    "rank": ("rank", "ranks"),
    "gpu": ("the process on GPU", "the processes on GPUs"),
    "process": ("process", "processes"),
}


def telling_places(profile: Profile) -> list[Place]:
    """The little waiting of a busy GPU is not worth a guess."""
    if profile.is_rough and profile.waiting_seconds < NAMED_SHARE * profile.held_seconds:
        return []
    return [place for place in profile.places if place.frame or place.activity]


def main_place(profile: Profile) -> Place | None:
    """Returns the place with the most waiting, unless that is a small part."""
    first = next(iter(telling_places(profile)), None)
    is_large = first and first.gpu_waiting_seconds >= NAMED_SHARE * profile.waiting_seconds
    return first if is_large else None


def waiting_sentences(profile: Profile) -> Iterator[str]:
    times = f"{duration(profile.waiting_seconds)} of {duration(profile.held_seconds)}"
    text = f"The GPU waited {times}."
    if profile.gpus > 1:
        text = f"The {profile.gpus} GPUs waited {times} in all."
    place = main_place(profile)
    if place:
        about = "About " if profile.is_rough or profile.samples < FEW_SAMPLES else ""
        text += f" {about}{duration(place.gpu_waiting_seconds)} of that were {where(place)}."
    yield text
    if place and place.is_in_workers:
        waiter = frame_label(place.waits_at) if place.waits_at else "The main process"
        yield f"That was in the DataLoader's workers. {waiter} waited for them."


def doubts(profile: Profile) -> Iterator[str]:
    if profile.is_rough:
        yield (
            "Work and waiting took turns faster than the GPU reports them, so the waiting is"
            " divided by the time in each line. A line that only waits for the GPU, such as"
            " loss.item(), may be among these."
        )
    if profile.samples < FEW_SAMPLES:
        yield f"This rests on only {profile.samples} samples. A longer run is more exact."


def where(place: Place | Group) -> str:
    """Returns text such as "in decode (data.py:88), while loading data"."""
    frame = place.frame if isinstance(place, Place) else next(reversed(place.frames), None)
    activity = ACTIVITIES.get(place.activity or "")
    if activity and place.activity != COLLECTIVE:
        activity = f"while {activity}"
    parts = filter(None, (frame and f"in {frame_label(frame)}", activity))
    return ", ".join(parts) or "in the job's own code"


def standstill_sentences(standstill: Standstill) -> Iterator[str]:
    yield (
        f"For {duration(standstill.seconds)}, from {duration(standstill.since_seconds)} into the"
        " job:"
    )
    yield from (group_sentence(standstill, group) for group in standstill.groups)


def group_sentence(standstill: Standstill, group: Group) -> str:
    who = group_name(standstill, group)
    who = capitalized(who)
    if group.has_ended:
        return f"{who} had ended."
    verb = "kept moving, and was seen" if group.is_moving else "stood"
    if group.is_moving and group.numbers[1:]:
        verb = "kept moving, and were seen"
    elsewhere = " elsewhere:" if group.is_elsewhere else ""
    return f"{who} {verb}{elsewhere} {where(group)}."


def group_name(standstill: Standstill, group: Group) -> str:
    one, several = _NOUNS.get(standstill.numbered_by, _NOUNS["process"])
    if one == "process" and not (standstill.groups[1:] or group.numbers[1:]):
        return "the job"
    return f"{several if group.numbers[1:] else one} {number_ranges(group.numbers)}"


def number_ranges(numbers: Sequence[int]) -> str:
    """Returns text such as "0-2, 4, 5" for sorted numbers."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{r[0]}-{r[-1]}" if r[2:] else ", ".join(map(str, r)) for r in runs)
