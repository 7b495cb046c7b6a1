"""The JSON of `gpumon report --demand`."""

from gpumon.model.periods import iso_time
from gpumon.queries.demand import Demand, HourCounts, ModelDemand
from gpumon.queries.demand.jobs import RUN, SLURM, Memory, Waits
from gpumon.views import demand_text
from gpumon.views.json_shapes.encoding import FORMAT_VERSION, Shape


def demand_shape(demand: Demand, is_simulated: bool) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "series": demand.series,
        "simulated": is_simulated,
        "since": iso_time(demand.period.start_ns),
        "until": iso_time(demand.period.end_ns),
        "filters": str(demand.selection),
        "jobs_known": demand.keeps_jobs and demand.shows_jobs,
        "demand": [model_shape(model) for model in demand.models],
        "notes": list(demand_text.notes(demand)) or [demand_text.NO_WHOLE_HOUR],
    }


def model_shape(model: ModelDemand) -> Shape:
    idle, idle_at_most, out_of_service = model.shortage or (None, None, None)
    return {
        "model": model.pool.model,
        "mig": model.pool.is_mig,
        "gpus": model.gpus,
        **_hours_shape(model.hours),
        "week": [
            {"weekday": day + 1, "hour": hour}
            | _hours_shape(model.week.get((day, hour), HourCounts()))
            for day in range(7)
            for hour in range(24)
        ],
        "idle_explains_percent": idle,
        "idle_explains_at_most_percent": idle_at_most,
        "out_of_service_explains_percent": out_of_service,
        "slurm_waits": _waits_shape(model.waits.get(SLURM)),
        "run_waits": _waits_shape(model.waits.get(RUN)),
        "run_waiting_gpu_hours": model.run_waiting_gpu_hours,
        "memory": _memory_shape(model.memory),
        "conclusion": model.conclusion.value,
        "conclusion_text": demand_text.conclusion_text(model),
    }


def _hours_shape(hours: HourCounts) -> Shape:
    return {
        "known_hours": hours.known,
        "none_free_hours": hours.none_free,
        "short_hours": hours.short,
        "none_free_percent": 100 * hours.none_free / hours.known if hours.known else None,
    }


def _waits_shape(waits: Waits | None) -> Shape | None:
    return waits and {
        "jobs": waits.jobs,
        "long_waits": waits.long_waits,
        "median_seconds": waits.seconds.median,
        "p90_seconds": waits.seconds.ninetieth,
        "max_seconds": waits.seconds.highest,
    }


def _memory_shape(memory: Memory | None) -> Shape | None:
    return memory and {
        "jobs": memory.jobs,
        "median_peak_bytes": memory.peak_bytes.median,
        "p90_peak_bytes": memory.peak_bytes.ninetieth,
        "max_peak_bytes": memory.peak_bytes.highest,
        "total_bytes": memory.size_bytes,
        "jobs_by_quarter": memory.jobs_by_quarter,
    }
