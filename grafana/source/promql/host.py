"""The Host page's figures and annotations."""

from gpumon.model.catalogue import EVENT, SERVER
from gpumon.storage.influx import texts
from grafana.source.promql.language import instant, metric, over_time, per_group, with_texts


def overall(function, field):
    def total(how):
        return f"{'max' if how == 'max' else 'sum'}({how}_over_time({metric(field)}[$__range]))"

    return instant(total("max") if function == "max" else f"{total('sum')} / {total('count')}")


def tokens_per_second():
    rate = f"rate({metric('served_tokens', SERVER)}[$__rate_interval])"
    return over_time(f"max by (host, job_id) ({rate})", "{{host}} {{job_id}}")


def annotations():
    hot = per_group(metric("throttle_thermal"), "host, gpu", "max", "$__interval")
    return {
        "Xids": _events('kind="xid"'),
        "Thermal throttling": _annotation(f"{hot} > 0", "Slowed by heat", "{{host}} GPU {{gpu}}"),
        "Runs": _events('kind=~"run_.*"'),
        "Driver and GPUs": _events('kind=~"(gpu|driver)_.*"'),
    }


def _events(kinds):
    found = f"last_over_time({metric(texts.FIELD, EVENT, kinds)}[$__interval])"
    return _annotation(with_texts(found, ["message"]), "{{kind}}", "{{message}}") | {
        "useValueForTime": True
    }


def _annotation(expression, title, text):
    return {"expr": expression, "titleFormat": title, "textFormat": text, "tagKeys": "host,gpu"}
