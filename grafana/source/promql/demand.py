"""The queries on demand."""

from gpumon.model.catalogue import GPU
from gpumon.model.periods import HOUR_SECONDS
from gpumon.queries.demand.hours import KNOWN_SECONDS
from grafana.source.promql.language import over_time, table
from grafana.source.promql.usage import ledger_sum

_LEAST, _MOST = (round(seconds) for seconds in KNOWN_SECONDS)


def _amounts(period):
    """Gives each model's whole, free and waiting seconds. A field is absent where it is 0."""
    booked = ledger_sum(GPU, "demand_known_seconds", "model", period)

    def amount(field):
        return f"({ledger_sum(GPU, field, 'model', period)} or {booked} * 0)"

    whole = f"({booked} - {amount('demand_mig_seconds')})"
    free = f"({amount('unheld_seconds')} - {amount('demand_withheld_seconds')})"
    return whole, free, amount("demand_waiting_seconds")


def hours():
    """A subquery's steps are whole hours, and each looks at the hour before it."""
    whole, free, waiting = _amounts("1h")
    longest = f"max by (model) {ledger_sum(GPU, 'demand_known_seconds', 'model, host, uuid', '1h')}"
    is_known = (
        f"({longest} >= {_LEAST} <= {_MOST}) and ({whole} >= {_LEAST})"
        f" and on () (vector(time()) >= ${{__from}} / 1000 + {HOUR_SECONDS})"
    )

    def total(function, value):
        return f"{function}_over_time((({value}) and {is_known})[$__range:1h])"

    values = {
        "known": total("count", longest),
        "none_free": total("sum", f"{free} < bool {longest} / 2"),
        "waiting": f"{total('sum', waiting)} / {HOUR_SECONDS}",
    }
    return table(values, "model")


def free_percent():
    whole, free, _ = _amounts("$__interval")
    return over_time(f"{free} * 100 / ({whole} > 0)", "{{model}}")


def waited_for():
    _, _, waiting = _amounts("$__interval")
    return over_time(f"{waiting} * 1000 / $__interval_ms", "{{model}}")
