"""A GPU of the job reported an Xid. If the job was seen on no GPU, every visible GPU counts. A
harmless Xid in another MIG instance is left out.
"""

from collections.abc import Iterator

from gpumon.jobs.evidence import fault_evidence
from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.model.events import EventKind


def find(job: JobFacts) -> Iterator[Finding]:
    for fault in job.faults:
        if fault.first.tag("kind") == EventKind.XID:
            evidence = fault_evidence(fault, job_was_seen=bool(job.gpus))
            yield Finding(KIND.name, fault.gpus, evidence, fault.first.time_ns)


KIND = Kind(
    name="xid",
    order=20,
    title="Xid error",
    advice="If the application is to blame, run it again with CUDA_LAUNCH_BLOCKING=1 or under"
    " compute-sanitizer. Otherwise give the administrator the time and the Xid.",
    find=find,
    keeps_capital=True,
)
