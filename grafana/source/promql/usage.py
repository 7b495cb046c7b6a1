"""The Usage page's queries. VictoriaMetrics has the ledger; a Prometheus has its totals."""

from gpumon.model.catalogue import PROCESS
from gpumon.model.exposition import TOTALS
from grafana.source.promql.language import events, instant, metric, over_time, table


def variables():
    return []


def _sum(measurement, field, by="", period="$__range"):
    written = f"sum_over_time({metric(field, measurement)}[{period}])"
    scraped = f"increase({metric(TOTALS[measurement][field], measurement)}[{period}])"
    return f"(sum by ({by}) ({written}) or sum by ({by}) ({scraped}))"


def total(measurement, field, divisor):
    return [instant(f"{_sum(measurement, field)} / {divisor}")]


def held_by(tags, amounts):
    by = ", ".join(tags)
    values = {name: f"{_sum(PROCESS, field, by)} / {n}" for name, (field, n) in amounts.items()}
    return table(values, by)


def ended_jobs(texts, numbers):
    return table({"time": events('kind="job_end"', [*texts, *numbers], 1000)}, "", tuple(numbers))


def gpus_by_user(field):
    return over_time(
        f"{_sum(PROCESS, field, 'user', '$__interval')} * 1000 / $__interval_ms", "{{user}}"
    )
