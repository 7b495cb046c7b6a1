"""Health for a process that is not the daemon: the daemon's verdict, or else the process's own."""

import os
from collections.abc import Iterable, Sequence

from gpumon.config.settings import Settings
from gpumon.health.clear_requests import ClearRequests
from gpumon.health.evaluator import VERDICT_FIELDS, HealthEvaluator
from gpumon.health.fault_store import FaultStore, Record
from gpumon.health.host_signals import HostSignalReader
from gpumon.health.stage import HealthStage, without_xid_count
from gpumon.health.status_file import HealthStatus, most_trusted, read_statuses, trust_rank
from gpumon.model.catalogue import GPU
from gpumon.model.errors import PartErrors, UsageError
from gpumon.model.gpus import GpuId, gpu_id, gpu_of
from gpumon.model.points import Fields, Point
from gpumon.sampling.pipeline import Sample
from gpumon.sampling.poller import Poller
from gpumon.sampling.schedule import Depth
from gpumon.sources.system import boot_id

POLL_SECONDS = 1.0


class HealthClient(HealthStage):
    """A stage that adds health to the GPUs of a full sample. It writes no file and adds no event.

    Other threads may read its attributes.
    """

    def __init__(self, settings: Settings, system_only: bool = False) -> None:
        self.host: Fields = {}
        self._statuses: Sequence[HealthStatus] = ()  # also of daemons that have stopped
        self._has_own_verdicts = True  # on some GPU that no daemon watches
        self._system_only = system_only
        self._poller: Poller | None = None
        if settings.demo:
            super().__init__(HealthEvaluator(debounce_faults=False))
            return
        statuses = read_statuses(system_only)
        records = _known_records(settings, statuses)
        evaluator = HealthEvaluator(records, boot_id(), debounce_faults=False)
        super().__init__(evaluator, HostSignalReader())
        self._requests = ClearRequests(users_who_may_clear(statuses))
        self._read_files()
        self._poller = Poller(self._read_files, POLL_SECONDS, PartErrors())

    @property
    def live_statuses(self) -> list[HealthStatus]:
        return [status for status in self._statuses if status.is_live]

    def process(self, sample: Sample) -> Sample:
        statuses = self._statuses  # another thread replaces it
        if sample.tick.depth is Depth.FULL:
            self._evaluator.follow_daemons(_published_records(statuses))
        evaluated, self._unstored_events = self._evaluate(sample).points, []
        if sample.tick.depth is not Depth.FULL:
            return without_xid_count(sample)
        live = [status for status in statuses if status.is_live]
        whole = [status for status in live if status.covers_all_gpus]
        self.host = reported_host(whole) if whole else self.host_fields()
        reported = reported_gpus(live).values()
        own = [gpu for gpu in evaluated if gpu.measurement == GPU]
        gpus = [_with_reported_verdict(gpu, reported) for gpu in own]
        unwatched = (gpu is mine and gpu.fields["up"] for gpu, mine in zip(gpus, own, strict=True))
        self._has_own_verdicts = any(unwatched) or not live
        return sample._replace(points=[p for p in sample.points if p.measurement != GPU] + gpus)

    def on_failure(self, sample: Sample) -> Sample:
        self.host = {}
        return super().on_failure(sample)

    def notes(self) -> list[str]:
        """Returns what this verdict cannot know."""
        if not self._signals or not self._has_own_verdicts:
            return []
        who = (
            "No daemon watches some of these GPUs" if self.live_statuses else "No daemon runs here"
        )
        unknown = "error rates and brief throttling"
        if self._signals.kernel_log.problem:
            unknown = f"earlier Xids (the kernel log cannot be read), {unknown}"
        return [f"{who}, so {unknown} are not known."]

    def stop_polling(self) -> None:
        if self._poller:
            self._poller.stop()

    def close(self) -> None:
        if self._poller:
            self._poller.close()
        super().close()

    def _read_files(self) -> None:
        self._statuses = read_statuses(self._system_only)
        self._cleared_ns = self._requests.read()


def reported_gpus(live: Sequence[HealthStatus]) -> dict[GpuId, Point]:
    """Returns, for each GPU, the worst verdict of the most trusted daemons that watch it."""
    chosen: dict[GpuId, tuple[tuple[int, int], Point]] = {}
    for status in live:
        for gpu in status.gpus:
            weight = (-trust_rank(status), gpu.fields.get("health", 0))
            if (identity := gpu_id(gpu.tags)) not in chosen or weight > chosen[identity][0]:
                chosen[identity] = (weight, gpu)
    return {identity: gpu for identity, (_, gpu) in chosen.items()}


def reported_host(live: Sequence[HealthStatus]) -> Fields:
    """Returns the worst verdict on the machine among the most trusted daemons."""
    hosts = (status.host for status in most_trusted(live))
    return max(hosts, key=lambda host: host.get("host_health", 0))


def users_who_may_clear(statuses: Sequence[HealthStatus]) -> set[int]:
    """Root always may. What the system's daemon found holds for all users, also after it stops."""
    owners = {status.user_id for status in statuses[:1]}
    return owners if statuses and statuses[0].is_system else {os.getuid(), *owners}


def _known_records(settings: Settings, statuses: Sequence[HealthStatus]) -> dict[str, Record]:
    """Returns what daemons have left behind. The most trusted daemon's record wins."""
    try:
        records = FaultStore(settings.state_folder).load()
    except UsageError:  # there is no home folder
        records = {}
    return records | _published_records(statuses)


def _published_records(statuses: Sequence[HealthStatus]) -> dict[str, Record]:
    return {key: record for each in reversed(statuses) for key, record in each.records.items()}


def _with_reported_verdict(gpu: Point, reported: Iterable[Point]) -> Point:
    """A daemon that has not yet noticed that a GPU is down is not believed."""
    same = (each for each in reported if gpu_of(each.tags).is_among([gpu_of(gpu.tags)]))
    if not (daemons := next(same, None)) or (daemons.fields["up"] and not gpu.fields["up"]):
        return gpu
    readings = {name: value for name, value in gpu.fields.items() if name not in VERDICT_FIELDS}
    verdict = {name: daemons.fields[name] for name in VERDICT_FIELDS if name in daemons.fields}
    return gpu._replace(fields=readings | verdict)
