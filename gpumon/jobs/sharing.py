"""Works out what else runs on a job's GPU. The cost for a job does not grow with the others."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from gpumon.jobs.findings.shared import OTHERS_USE_PERCENT
from gpumon.jobs.gpu_trace import USE
from gpumon.model.points import Fields, Point

MAX_OTHERS = 8  # the number of other users' programs that a finding names
_MEMORY = "memory_used_bytes"

Program = tuple[str, str]  # a user and a command


class _Use(NamedTuple):
    """The sums of some holders' readings, and how many of the holders had each reading."""

    memory_bytes: float = 0
    memory_count: int = 0
    percent: float = 0
    percent_count: int = 0

    def without(self, part: "_Use") -> "_Use":
        return _Use(*map(operator.sub, self, part))


def _use_of(holders: Iterable[Point]) -> _Use:
    memory_bytes = memory_count = percent = percent_count = 0
    for _, _, fields, _ in holders:
        if _MEMORY in fields:
            memory_bytes += fields[_MEMORY]
            memory_count += 1
        if USE in fields:
            percent += fields[USE]
            percent_count += 1
    return _Use(memory_bytes, memory_count, percent, percent_count)


class OtherUsers(NamedTuple):
    """What other users do on a job's GPU in one sample."""

    readings: Fields
    programs: list[Program]  # empty if they use too little to matter


class Sharing:
    """The holders of one GPU or MIG instance in one sample, added up once for all their jobs.

    In each method, `own` has the holders that belong to the job, and `user` is the job's user.
    """

    def __init__(self, holders: Sequence[Point], memory_total: float | None) -> None:
        self._memory_total = memory_total or math.inf
        by_user, self._programs = defaultdict(list), defaultdict[Program, list[Point]](list)
        self._heavy_programs = defaultdict[Program, list[Point]](list)
        for holder in holders:
            tags, fields = dict(holder.tags), holder.fields
            program = (tags.get("user", ""), tags.get("command", ""))
            by_user[program[0]].append(holder)
            self._programs[program].append(holder)
            if self._matters(fields.get(_MEMORY, 0), fields.get(USE, 0)):
                self._heavy_programs[program].append(holder)
        self._all = _use_of(holders)
        self._by_user = {user: _use_of(group) for user, group in by_user.items()}
        self._other_users: dict[str, OtherUsers] = {}

    def own_user_has_other_work(self, own: Sequence[Point], user: str) -> bool:
        memory_bytes, _, percent, _ = self._by_user.get(user, _Use())
        for holder in own:
            if ("user", user) in holder.tags:
                memory_bytes -= holder.fields.get(_MEMORY, 0)
                percent -= holder.fields.get(USE, 0)
        return self._matters(memory_bytes, percent)

    def other_users(self, own: Sequence[Point], user: str) -> OtherUsers:
        # A job's process can have another user, as under sudo. Otherwise only the user matters.
        if foreign := [holder for holder in own if ("user", user) not in holder.tags]:
            return self._work_out_other_users(user, foreign)
        if user not in self._other_users:
            self._other_users[user] = self._work_out_other_users(user, [])
        return self._other_users[user]

    def _work_out_other_users(self, user: str, left_out: Sequence[Point]) -> OtherUsers:
        others = self._all.without(self._by_user.get(user, _Use())).without(_use_of(left_out))
        if not self._matters(others.memory_bytes, others.percent):
            return OtherUsers({"is_shared": False}, [])
        readings: Fields = {"is_shared": True}
        if others.memory_count:
            readings["others_memory_bytes"] = others.memory_bytes
        if others.percent_count:
            readings["others_percent"] = others.percent

        def first_of(programs: Mapping[Program, list[Point]]) -> list[Program]:
            found = (
                program
                for program, holders in programs.items()
                if program[0] != user and any(holder not in left_out for holder in holders)
            )
            return list(islice(found, MAX_OTHERS))

        return OtherUsers(readings, first_of(self._heavy_programs) or first_of(self._programs))

    def _matters(self, memory_bytes: float, percent: float) -> bool:
        # Differences of sums have rounding errors, which must not move a value past the threshold.
        least = OTHERS_USE_PERCENT - 1e-9
        return percent >= least or 100 * memory_bytes / self._memory_total >= least
