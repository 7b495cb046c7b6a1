"""A verdict as the text that a run stores, so that it can be opened again word for word."""

import json
from collections.abc import Sequence

from gpumon.jobs.findings import KINDS, Finding
from gpumon.jobs.verdict import OUTCOMES, Verdict
from gpumon.model.gpus import Gpu, GpuId

FORMAT_VERSION = 1
MAX_LENGTH = 8000  # of a text in InfluxDB


def verdict_text(verdict: Verdict) -> str | None:
    findings = [
        [each.kind, [[g.index, g.uuid, g.model] for g in each.gpus], each.evidence, each.time_ns]
        for each in verdict.findings
    ]
    text = json.dumps([FORMAT_VERSION, verdict.outcome, findings, verdict.notes, verdict.next_time])
    return text if len(text) <= MAX_LENGTH else None


def parse_verdict(text: str) -> Verdict | None:
    """None for one of a later gpumon that this one cannot tell whole."""
    try:
        version, outcome, findings, notes, next_time = json.loads(text)
        parsed = [
            Finding(kind, _gpus(gpus), str(evidence), time_ns and int(time_ns))
            for kind, gpus, evidence, time_ns in findings
        ]
        if version != FORMAT_VERSION or outcome not in ("findings", *OUTCOMES):
            return None
        is_known = all(finding.kind in KINDS for finding in parsed) and (
            parsed or outcome in OUTCOMES
        )
        return (
            Verdict(outcome, parsed, [*map(str, notes)], [*map(str, next_time)])
            if is_known
            else None
        )
    except (ValueError, TypeError):
        return None


def _gpus(listed: Sequence[tuple[int, str | None, str]]) -> tuple[Gpu, ...]:
    return tuple(Gpu(GpuId(None, uuid), int(index), str(model)) for index, uuid, model in listed)
