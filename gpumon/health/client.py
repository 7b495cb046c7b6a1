"""Health for a process that is not the daemon: the daemon's verdict, or else its own look."""

import os
from collections.abc import Iterable, Sequence

from gpumon.config.settings import Settings
from gpumon.health.evaluator import HealthEvaluator
from gpumon.health.fault_store import FaultStore, Record
from gpumon.health.host_signals import HostSignalReader, HostSignals
from gpumon.health.status_file import HealthStatus, read_statuses, trust_rank
from gpumon.model.catalogue import GPU
from gpumon.model.errors import UsageError
from gpumon.model.gpus import GpuId, gpu_id, gpu_of
from gpumon.model.points import Fields, Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.system import boot_id

_VERDICT = ("health", "health_reason", "health_codes")


def reported_gpus(live: Sequence[HealthStatus]) -> dict[GpuId, Point]:
    """Of each GPU, the worst word among the most trusted daemons that watch it."""
    chosen: dict[GpuId, tuple[tuple[int, int], Point]] = {}
    for bulletin in live:
        for gpu in bulletin.gpus:
            weight = (-trust_rank(bulletin), gpu.fields.get("health", 0))
            if (identity := gpu_id(gpu.tags)) not in chosen or weight > chosen[identity][0]:
                chosen[identity] = (weight, gpu)
    return {identity: gpu for identity, (_, gpu) in chosen.items()}


def reported_host(live: Sequence[HealthStatus]) -> Fields:
    trusted = [each.host for each in live if trust_rank(each) == trust_rank(live[0])]
    return max(trusted, key=lambda host: host.get("host_health", 0))


def users_who_may_clear(bulletins: Sequence[HealthStatus]) -> set[int]:
    """Beside root. What the system's daemon found stands for all users, also once it stops."""
    owners = {each.user_id for each in bulletins[:1]}
    return owners if bulletins and bulletins[0].is_system else {os.getuid(), *owners}


class HealthClient:
    """It writes nothing. Other threads may read its attributes."""

    def __init__(self, settings: Settings, system_only: bool = False) -> None:
        self.host: Fields = {}
        self.live: Sequence[HealthStatus] = ()
        self.has_own_verdicts = True  # on some GPU that no daemon watches
        self._settings, self._system_only = settings, system_only
        self._judge: HealthEvaluator | None = None
        self._host_evidence: HostSignalReader | None = None

    def complete(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Adds health to the GPUs of a full sample."""
        judge = self._judge = self._judge or self._new_judge()
        news = self._host_evidence.read(tick, points) if self._host_evidence else HostSignals()
        judged, _ = judge.judge(tick, points, news)
        if tick.depth is not Depth.FULL:
            return points
        self.host = judge.host_verdict()
        if self._host_evidence:
            self.host |= {"kernel_log_readable": int(not self._host_evidence.kernel_log.problem)}
            self.live = [each for each in read_statuses(self._system_only) if each.is_live]
        if any(each.covers_all_gpus for each in self.live):
            self.host = reported_host([each for each in self.live if each.covers_all_gpus])
        theirs = reported_gpus(self.live).values()
        own = {gpu.tags: gpu for gpu in judged if gpu.measurement == GPU}
        overlaid = {tags: _with_their_verdict(gpu, theirs) for tags, gpu in own.items()}
        unwatched = [gpu for tags, gpu in own.items() if overlaid[tags] is gpu and gpu.fields["up"]]
        self.has_own_verdicts = bool(unwatched) or not self.live
        return [point for point in points if point.measurement != GPU] + list(overlaid.values())

    def notes(self) -> list[str]:
        """What this verdict cannot know."""
        if self._settings.demo or not self.has_own_verdicts:
            return []
        who = "No daemon watches some of these GPUs" if self.live else "No daemon runs here"
        unknown = "error rates and brief throttling"
        if self._host_evidence and self._host_evidence.kernel_log.problem:
            unknown = f"earlier Xids (the kernel log cannot be read), {unknown}"
        return [f"{who}, so {unknown} are not known."]

    def close(self) -> None:
        if self._host_evidence:
            self._host_evidence.close()

    def _new_judge(self) -> HealthEvaluator:
        """It starts from what daemons have left behind."""
        if self._settings.demo:
            return HealthEvaluator(debounce_faults=False)
        try:
            records: dict[str, Record] = FaultStore(self._settings.state_folder).load()
        except UsageError:  # no home folder
            records = {}
        bulletins = read_statuses(self._system_only)
        for bulletin in reversed(bulletins):
            records |= bulletin.records
        self._host_evidence = HostSignalReader(users_who_may_clear(bulletins))
        return HealthEvaluator(records, boot_id(), debounce_faults=False)


def _with_their_verdict(gpu: Point, theirs: Iterable[Point]) -> Point:
    """A daemon that has not yet noticed that a GPU is down is not believed."""
    same = (each for each in theirs if gpu_of(each.tags).is_among([gpu_of(gpu.tags)]))
    if not (their := next(same, None)) or (their.fields["up"] and not gpu.fields["up"]):
        return gpu
    fields = {name: value for name, value in gpu.fields.items() if name not in _VERDICT}
    return gpu._replace(fields=fields | {n: their.fields[n] for n in _VERDICT if n in their.fields})
