"""The JSON of `gpumon run`, `gpumon job` and `gpumon jobs`."""

from collections.abc import Sequence

from gpumon.jobs.findings import Finding
from gpumon.jobs.summary import RunFigures, RunSummary
from gpumon.model.periods import Period, iso_time
from gpumon.queries.job_rows import JobRow
from gpumon.views.json_shapes.encoding import FORMAT_VERSION, Shape
from gpumon.views.json_shapes.profile import profile_shapes
from gpumon.views.json_shapes.resources import resources_shape
from gpumon.views.json_shapes.throughput import throughput_shape


def run_shape(summary: RunSummary) -> Shape:
    run, verdict = summary.run, summary.verdict
    gpus = [
        {
            "host": trace.gpu.id.host or run.host,
            "gpu": trace.gpu.index,
            "uuid": trace.gpu.uuid,
            "model": trace.gpu.model,
            "mig_instance": trace.mig_instance,
            "attributed": trace.is_attributed,
            **_figures_shape(figures),
        }
        for trace, figures in summary.gpus
    ]
    return {
        "version": FORMAT_VERSION,
        "run_id": run.id,
        "command": run.command,
        "name": run.name,
        "user": run.user,
        "account": run.account,
        "project": run.project,
        "tags": dict(run.tags),
        "running": run.is_running,
        "host": run.host,
        "started": iso_time(run.start_ns),
        "waited_seconds": run.waited_seconds,
        "queued_seconds": run.queued_seconds,
        "duration_seconds": run.duration_seconds,
        "exit_status": run.exit_status,
        "signal": run.signal,
        "gpus": gpus,
        "total": _figures_shape(summary.total),
        "seconds_by_cause": {cause.value: each for cause, each in summary.seconds_by_cause} or None,
        "currency": summary.prices.currency,
        "throughput": throughput_shape(summary.details.throughput),
        **profile_shapes(summary.details.profile),
        "resources": resources_shape(summary.details.resources),
        "outcome": verdict.outcome,
        "verdict": verdict.short,
        "findings": [_finding_shape(finding, run.host) for finding in verdict.findings],
        "not_judged": list(verdict.not_judged),
        "next_time": list(verdict.next_time),
        "notes": verdict.notes,
    }


def comparison_shape(jobs: Sequence[RunSummary]) -> Shape:
    """The jobs stay in the order in which they were asked for, since scripts go by position."""
    return {"version": FORMAT_VERSION, "jobs": [*map(run_shape, jobs)]}


def jobs_shape(
    jobs: Sequence[JobRow], period: Period, is_simulated: bool, currency: str | None = None
) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "simulated": is_simulated,
        "since": iso_time(period.start_ns),
        "until": iso_time(period.end_ns),
        "currency": currency,
        "jobs": map(job_shape, jobs),
    }


def _figures_shape(figures: RunFigures) -> Shape:
    return {
        "held_seconds": figures.held_seconds,
        "utilization_percent": figures.utilization_percent,
        "utilization_p10_percent": figures.utilization_p10_percent,
        "utilization_p90_percent": figures.utilization_p90_percent,
        "sm_active_percent": figures.sm_active_percent,
        "tensor_active_percent": figures.tensor_active_percent,
        "tensor_peak_percent": figures.tensor_peak_percent,
        "tensor_peak_clock": figures.tensor_peak_clock,
        "peak_memory_bytes": figures.peak_memory_bytes,
        "memory_total_bytes": figures.memory_total_bytes,
        "power_watts": figures.power_watts,
        "energy_joules": figures.energy_joules,
        "energy_estimated": figures.energy_estimated,
        "cost": figures.cost,
        "idle_seconds": figures.idle_seconds,
        "board_held_seconds": figures.board_held_seconds,
        "board_energy_joules": figures.board_energy_joules,
    }


def _finding_shape(finding: Finding, host: str) -> Shape:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "gpus": [gpu.index for gpu in finding.gpus],
        "hosts": [gpu.id.host or host for gpu in finding.gpus],
        "evidence": finding.evidence,
        "advice": finding.advice,
        "time": finding.time_ns and iso_time(finding.time_ns),
    }


def job_shape(job: JobRow) -> Shape:
    return {
        "id": job.id,
        "kind": job.kind,
        "state": job.state,
        "user": job.user,
        "name": job.name,
        "account": job.account,
        "project": job.project,
        "hosts": job.hosts,
        "gpus": job.gpus,
        "duration_seconds": job.duration_seconds,
        "gpu_hours": job.whole.gpu_hours,
        "idle_gpu_hours": job.whole.idle_gpu_hours,
        "utilization_percent": job.whole.utilization_percent,
        "peak_memory_bytes": job.peak_memory_bytes,
        "energy_kwh": job.whole.energy_kwh,
        "cost": job.whole.cost,
        "exit_status": job.exit_status,
        "verdict": job.verdict,
        "started": iso_time(job.start_ns),
        "verdict_codes": job.verdict_codes,
        "in_period": {
            "gpu_hours": job.in_period.gpu_hours,
            "idle_gpu_hours": job.in_period.idle_gpu_hours,
            "energy_kwh": job.in_period.energy_kwh,
            "cost": job.in_period.cost,
        },
    }
