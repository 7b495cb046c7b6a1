"""Lists what users' programs can depend on. It uses public names alone, as they would."""

import contextlib
import csv
import importlib
import inspect
import json
import os
import re
import sys
from pathlib import Path

from tests.standin import Process
from tests.support import ROOT, wait_for

COMMANDS = ("record", "top", "run", "report", "doctor", "health")
MODULES = ("", ".collector", ".monitor", ".file", ".influxdb", ".visdom")
CALLBACK_MODULES = (".callbacks.lightning", ".callbacks.tf")
HOLD = "echo $$ > pid.tmp; mv pid.tmp pid; until [ -e go ]; do sleep 0.05; done"


def options(gpumon, commands=COMMANDS):
    """Like `top --free VALUE` and `top --once`."""
    return sorted(
        f"{command} {name}{' VALUE' if value else ''}"
        for command in commands
        for name, value in re.findall(
            r"^  (?:-h, )?(--\w+)( \S)?", gpumon(command, "--help").stdout, re.MULTILINE
        )
    )


def schema():
    """Each measurement's fields with type and unit, its tags, and the kinds of event."""
    names = []
    for section in (ROOT / "docs/metrics.md").read_text().split("\n## ")[1:]:
        measurement = section.split()[0]
        for field in re.findall(r"^\| `(\w+)` \| (integer|float|text) \| ([^|]*)\|", section, re.M):
            names.append(f"{measurement} field {' '.join(field)}".strip())
        for line in re.findall(r"^Tags, where they apply: (.*)", section, re.M):
            names += [f"{measurement} tag {tag}" for tag in re.findall(r"`(\w+)`", line)]
        for cell in re.findall(r"^\| (?!`kind`)(`[^|]*`) \| [^|]* \|$", section, re.M):
            names += [f"{measurement} kind {kind}" for kind in re.findall(r"`(\w+)`", cell)]
    return sorted(names)


def output_keys(gpumon, driver):
    """The keys of every JSON output and the columns of every CSV, after a job that met an Xid."""
    job = gpumon.start("run", "--json=run.json", "--polling_interval=0.1", "sh", "-c", HOLD)
    job.wait_until(Path("pid").exists, "job")
    driver.gpus[0].set_processes([Process(int(Path("pid").read_text()), utilization=50)])
    daemon = gpumon.start("--csv=log.csv", "--polling_interval=0.1")
    daemon.wait_for_output("Recording")
    top = gpumon("top", "--json").stdout
    health = gpumon("health", "--json").stdout
    driver.gpus[0].xid(31)
    daemon.wait_for_output("Xid 31")
    daemon.stop()
    Path("go").touch()
    job.wait()
    documents = {"health": health, "health 0": gpumon("health", 0, "--json").stdout}
    documents |= {"top": top, "run": Path("run.json").read_text()}
    tables = {"log": Path("log.csv").read_text()}
    for words in ("log.csv", "--by=user", "--by=job", "--by=gpu", "--by=host"):
        documents[f"report {words}"] = gpumon("report", words, "--json").stdout
        tables[f"report {words}"] = gpumon("report", words, "--csv").stdout
    keys = {
        f"{name}: {path}" for name, text in documents.items() for path in _paths(json.loads(text))
    }
    keys |= {
        f"{name} CSV: {column}"
        for name, text in tables.items()
        for column in next(csv.reader(text.splitlines()))
    }
    return sorted(keys)


def _paths(value, path=""):
    if isinstance(value, dict) and not re.search(r"readings\.(?!power_watts$)", path):
        for key, item in value.items():
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for item in value:
            yield from _paths(item, f"{path}[]")
    else:
        yield path


def signatures(modules=MODULES):
    """The parameters of every public function, class and method; None for other attributes."""
    found = {}
    for module in map(importlib.import_module, (f"gpumon{suffix}" for suffix in modules)):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(thing)
            if inspect.isclass(thing):
                found |= _members(f"{module.__name__}.{name}", thing, _own_names(thing))
    return found


def returned_objects(driver):
    """As `signatures`, for what the library hands out."""
    import gpumon

    driver.gpus[0].set_processes([Process(os.getpid(), utilization=50)])
    averages = gpumon.GPUStatMonitor().stop()
    with gpumon.file.log_context("context.csv") as log:
        pass
    collector = gpumon.ResourceMetricCollector(gpumon.CudaDevice.all()[:1], root_pids={1})
    with collector("tag"):
        keys = [re.sub(r"pid:\d+", "pid:N", key) for key in wait_for(collector.collect)]
    found = dict.fromkeys(f"collect(): {key}" for key in keys)
    found |= dict.fromkeys(f"jsonify(): {path}" for path in _paths(averages.jsonify()))
    objects = {
        "averages": averages,
        "averages[0]": averages[0],
        "energy": averages.energy,
        "log_context()": log,
        "open_log()": gpumon.file.open_log("context.csv"),
        "collector": collector,
    }
    for label, thing in objects.items():
        attributes = [name for name in getattr(thing, "__dict__", ()) if name[0] != "_"]
        found |= _members(label, thing, [*_own_names(type(thing)), *attributes])
    return found


def _own_names(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("gpumon")]
    return [name for base in ours for name in vars(base) if name[0] != "_" or name == "__call__"]


def _members(label, thing, names):
    return {f"{label}.{name}": parameters(getattr(thing, name)) for name in sorted(names)}


def parameters(thing):
    """Each as its name, its kind, and its default or None."""
    with contextlib.suppress(TypeError, ValueError):
        return [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in inspect.signature(thing).parameters.values()
            if each.name[0] != "_"
        ]
    return None


def command_at(time_ns):
    """The gpumon command, under a clock that starts at this time."""
    script = (
        "import runpy, time; now = time.time_ns; shift = {} - now()\n"
        "time.time_ns = lambda: now() + shift; runpy.run_module('gpumon', run_name='__main__')"
    )
    return [sys.executable, "-c", script.format(time_ns)]
