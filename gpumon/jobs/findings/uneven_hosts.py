"""Only in the list of `gpumon jobs`: the job's mean utilization differed between its hosts by
`STRAGGLER_POINTS` or more. Each daemon sees only its own host, so no daemon stores this kind.
"""

from collections.abc import Sequence

from gpumon.jobs.findings import Kind
from gpumon.jobs.findings.straggler import STRAGGLER_POINTS


def is_uneven(uses: Sequence[tuple[str, float]]) -> bool:
    """Takes the host and the mean utilization of each part of a job."""
    percents = [percent for _, percent in uses]
    has_several_hosts = len({host for host, _ in uses}) > 1
    return has_several_hosts and max(percents) - min(percents) >= STRAGGLER_POINTS


KIND = Kind(
    name="uneven_hosts",
    order=105,
    title="Uneven across hosts",
    advice="Run gpumon job with the job's ID. It compares the GPUs of all hosts.",
    find=lambda _: (),  # with the readings of all hosts at hand, `straggler` says more
)
