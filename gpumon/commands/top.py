"""Where `gpumon top` gets the present state from: this machine's GPUs, or the database."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from gpumon.commands.left_behind import WAIT_SECONDS, DeviceUserSearch
from gpumon.commands.probe import LocalProbe
from gpumon.config.settings import Settings
from gpumon.model.catalogue import PROCESS
from gpumon.model.errors import Failure
from gpumon.model.periods import SECOND
from gpumon.queries.arrivals import Arrivals
from gpumon.queries.fleet import HostNow, host_now, only_gpus, read_expected_fleet
from gpumon.queries.presence import SILENT_MEMORY_NS
from gpumon.sampling.pipeline import Stage
from gpumon.storage.choice import FLEET_QUERY_SECONDS, open_reader

SAMPLE_SECONDS = 15

ReadHosts = Callable[[], list[HostNow]]


@contextlib.contextmanager
def database(
    settings: Settings, host: str | None, since_seconds: float | None
) -> Iterator[ReadHosts]:
    """Gives a function that reads the hosts that are not retired, or those that wrote lately."""
    since_ns = SILENT_MEMORY_NS if since_seconds is None else round(since_seconds * SECOND)
    arrivals = Arrivals()

    def read_hosts() -> list[HostNow]:
        now_ns = time.time_ns()
        hosts = read_expected_fleet(reader, now_ns, since_ns, arrivals=arrivals)
        if since_seconds is not None:
            hosts = [h for h in hosts if not h.is_silent or h.seen_ns >= now_ns - since_ns]
        if not hosts:
            from gpumon.queries.no_hosts import why_no_hosts  # it loads all of the reports

            raise Failure(why_no_hosts(reader, now_ns, since_ns))
        return [only_gpus(each, settings.gpus) for each in hosts]

    with contextlib.closing(open_reader(settings, host, FLEET_QUERY_SECONDS)) as reader:
        yield read_hosts


@contextlib.contextmanager
def this_machine(settings: Settings, with_idleness: bool = True) -> Iterator[ReadHosts]:
    """Gives a function that returns this machine. Telling idle from busy takes a second sample."""
    search = DeviceUserSearch(settings)

    def read_hosts() -> list[HostNow]:
        host = local_host(settings, probe)
        return [search.added_to(host, WAIT_SECONDS) if with_idleness else host]

    with sampling(settings, with_idleness) as probe:
        yield read_hosts


@contextlib.contextmanager
def sampling(
    settings: Settings, with_idleness: bool, first_stages: Sequence[Stage] = ()
) -> Iterator[LocalProbe]:
    """Gives the probe once it has a sample."""
    probe = LocalProbe(settings, with_states=True, first_stages=first_stages)

    def has_enough_samples() -> bool:
        has_holders = any(point.measurement == PROCESS for point in probe.newest[1])
        return probe.sample_count >= (2 if with_idleness and has_holders else 1)

    try:
        if not probe.wait_for(has_enough_samples, SAMPLE_SECONDS + settings.polling_interval):
            raise Failure("The NVIDIA driver does not answer. See gpumon doctor, and dmesg.")
        yield probe
    finally:
        probe.stop()


def local_host(settings: Settings, probe: LocalProbe) -> HostNow:
    host = host_now(settings.labels.host, *probe.newest)
    if host.gpus:
        return host._replace(fields=probe.health.host, notes=probe.health.notes())
    if problem := probe.driver_problem:
        raise Failure(f"{problem} --host reads a database instead.")
    with settings.naming_origin("gpus"):
        raise Failure("The driver lists no such GPU. Check --gpus; gpumon doctor lists them.")
