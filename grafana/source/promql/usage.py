"""The Usage page's queries. VictoriaMetrics has the ledger; a Prometheus has its totals."""

from string import ascii_uppercase

from gpumon.jobs.parts import LAST
from gpumon.model.catalogue import JOB_PART, NO_SCHEDULER_PROJECT, PROCESS, PROJECT_TAG
from gpumon.model.exposition import TOTALS
from gpumon.model.periods import HOUR_SECONDS
from gpumon.storage.influx.texts import FIELD, LABEL
from grafana.source import ended_jobs as jobs
from grafana.source.promql.language import events, instant, metric, over_time, table, with_texts

_HAS_PARTS = r'".*\tjob_has_parts=.*"'


def variables():
    return []


def missing_sums():
    """These queries read no hourly sums."""
    return []


def ledger_sum(measurement, field, by="", period="$__range", conditions=()):
    written = f"sum_over_time({metric(field, measurement, *conditions)}[{period}])"
    scraped = f"increase({metric(TOTALS[measurement][field], measurement, *conditions)}[{period}])"
    return f"(sum by ({by}) ({written}) or sum by ({by}) ({scraped}))"


def total(measurement, field, divisor):
    return [instant(f"{ledger_sum(measurement, field)} / {divisor}")]


def signed_terms(causes):
    """Each cause is a target, which adds up those of its terms that exist."""

    def hours(terms):
        each = (
            _set_labels(f"{ledger_sum(*term)} / {sign * HOUR_SECONDS}", {"term": term[1]})
            for term, sign in terms.items()
        )
        return instant(f"sum({' or '.join(each)})", "table")

    letters = zip(causes, ascii_uppercase, strict=False)
    return [*map(hours, causes.values())], {name: [f"Value #{each}"] for name, each in letters}


def held_by(tags, amounts, only_projects=False):
    by, is_project = ", ".join(tags), [f'{PROJECT_TAG}!="{v}"' for v in ("", NO_SCHEDULER_PROJECT)]
    conditions = is_project if only_projects else ()
    values = {
        name: f"{ledger_sum(PROCESS, field, by, conditions=conditions)} / {divisor}"
        for name, (field, divisor) in amounts.items()
    }
    return table(values, by)


def _set_labels(expression, values):
    for name, value in values.items():
        expression = f'label_replace({expression}, "{name}", "{value}", "", "")'
    return expression


def _has_zero(field):
    return rf'".*\t{field}=0([.]0)?\t.*"'


def _last_snapshots():
    conditions = [f'part_snapshot="{LAST}"', f'part_slot!~"({jobs.OTHER_SLOTS}).*"']
    last = metric(
        FIELD, JOB_PART, *conditions, f"{LABEL}!~{_has_zero(jobs.HELD)}", of_all_gpus=True
    )
    earlier = f"last_over_time({last}[{jobs.EARLIER}] offset $__range)"
    defaults = dict.fromkeys((jobs.IS_END, *jobs.AMOUNTS), 0) | {jobs.JOULES: jobs.UNKNOWN_JOULES}
    found = _set_labels(f"last_over_time({last}[$__range]) or {earlier}", defaults)
    labels = [*jobs.KEYS, "part_id", *jobs.AMOUNTS]
    least_idle = f'"{jobs.IDLE}", "{jobs.LEAST_IDLE}", "{LABEL}", {_has_zero(jobs.IDLE)}'
    found = f"label_replace({with_texts(found, labels)}, {least_idle})"
    return f"max by ({jobs.IS_END}, {', '.join(labels)}) ({found})"


def ended_jobs():
    labels = [*jobs.KEYS, *jobs.END_TEXTS, *jobs.END_NUMBERS]
    ends = events(f'kind="job_end", {LABEL}=~{_HAS_PARTS}', labels, jobs.MAX_ENDS)
    of_end = {jobs.IS_END: 1, jobs.UTILIZED: 0, jobs.USE_KNOWN: 0}
    of_end |= dict.fromkeys((jobs.HELD, jobs.IDLE, jobs.JOULES), jobs.OF_END)
    both = f"{_set_labels(ends, of_end)} or ({_last_snapshots()} and on (job_id) {ends})"
    return table({"time": both}, "", (*jobs.END_NUMBERS, *jobs.AMOUNTS, jobs.IS_END))


def _table_of_ends(ends, numbers):
    """Grafana would turn an absent label into the number 0."""
    for name in numbers:
        ends = f'label_replace({ends}, "{name}", "none", "{name}", "")'
    return table({"time": ends}, "", tuple(numbers))


def released_jobs(texts, numbers):
    ends = events(f'kind="job_end", {LABEL}!~{_HAS_PARTS}', [*texts, *numbers], jobs.MAX_ENDS)
    return _table_of_ends(ends, numbers)


def ends_with(kind, any_of, texts, numbers):
    has_one = rf'{LABEL}=~".*\t({"|".join(any_of)})=.*"'
    ends = events(f'kind="{kind}", {has_one}', [*texts, *numbers], jobs.MAX_ENDS)
    return _table_of_ends(ends, numbers)


def gpus_by_user(field):
    return over_time(
        f"{ledger_sum(PROCESS, field, 'user', '$__interval')} * 1000 / $__interval_ms", "{{user}}"
    )
