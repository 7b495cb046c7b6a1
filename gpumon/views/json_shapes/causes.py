"""The causes in the JSON of `gpumon report`."""

from gpumon.queries.report import Report
from gpumon.views.cause_text import job_command
from gpumon.views.json_shapes.encoding import Shape


def causes_shape(report: Report) -> Shape:
    causes = report.causes
    return {
        "hours_by_cause": [
            {
                "cause": cause.value,
                "gpu_hours": usage.gpu_hours,
                "energy_kwh": usage.energy_kwh,
                "cost": usage.cost,
            }
            for cause, usage in causes.totals.items()
        ],
        "worst_jobs": [
            {
                "cause": cause.value,
                "id": job.id,
                "user": job.user,
                "name": job.name,
                "gpu_hours": job.gpu_hours,
                "energy_kwh": job.energy_kwh,
                "cost": job.cost,
                "advice": job.advice,
                "open_with": job_command(report, job),
            }
            for cause, jobs in causes.worst_jobs.items()
            for job in jobs
        ],
        "cause_notes": list(causes.notes),
    }
