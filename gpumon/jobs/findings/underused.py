"""A program with a server's name (such as vllm, tritonserver or `serve.py`) worked less than
`STARVED_PERCENT` of the time. The kinds below are never reported for a server.
"""

import re
from collections.abc import Iterator

from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.findings.starved import STARVED_PERCENT
from gpumon.jobs.gpu_trace import WORK, gpus_of, total_of
from gpumon.jobs.work import MIN_SECONDS

_SERVER = re.compile(
    r"vllm|sglang|tritonserver|ollama|lmdeploy|text-generation|torchserve|uvicorn|gunicorn"
    r"|(?<![a-z])(api_)?serve[r]?(?![a-z])",
    re.IGNORECASE,
)


def is_server(job: JobFacts) -> bool:
    return bool(_SERVER.search(job.command))


def find(job: JobFacts) -> Iterator[Finding]:
    if not is_server(job):
        return
    held_long = [gpu for gpu in job.unshared if gpu.total.seconds >= MIN_SECONDS]
    if low := [gpu for gpu in held_long if gpu.total.mean(WORK) < STARVED_PERCENT]:
        evidence = (
            f"By its name this is a server. It worked {total_of(low).mean(WORK):.0f}% of the time,"
            " and likely waited for requests in the rest."
        )
        yield Finding(KIND.name, gpus_of(low), evidence)


KIND = Kind(
    name="underused",
    order=120,
    title="Underused server",
    advice="Send it more requests at once, share the GPU with another model, or use a smaller one.",
    find=find,
    is_about_activity=True,
    explains_activity=is_server,
)
