import csv
import io
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from gpumon.logs.summary import summarise_log
from gpumon.model.errors import UsageError
from gpumon.views.csv_tables import log_csv
from gpumon.views.json_shapes import log_shape
from gpumon.views.terminal.log_summary import log_table

HEADER = "time,host,gpu,model,up,utilization_percent,memory_used_bytes\n"
LOG = f"""{HEADER}\
2026-01-24T09:15:02Z,node,1,=cmd()[red]\x1b[2J,1,5,
2026-01-24T09:15:02Z,node,0,H100,1,10,1048576
2026-01-24T09:15:03Z,node,0,H100,1,21,3145728
2026-01-24T09:15:04Z,node,0,H100,0,,
"""


def summary(text=LOG):
    Path("log.csv").write_text(text)
    return summarise_log("log.csv")


def test_json():
    result = json.loads(json.dumps(log_shape(summary())))
    assert (result["version"], result["kind"], result["warnings"]) == (1, "gpumon", [])
    assert result["gpus"][0] == {
        "host": "node",
        "gpu": 0,
        "id": None,
        "model": "H100",
        "samples": 3,
        "samples_down": 1,
        "start": "2026-01-24T09:15:02+00:00",
        "end": "2026-01-24T09:15:04+00:00",
        "readings": {
            "utilization_percent": {"samples": 2, "min": 10, "mean": 15.5, "max": 21},
            "memory_used_bytes": {"samples": 2, "min": 2**20, "mean": 2**21, "max": 3 * 2**20},
        },
    }


def test_csv_has_a_row_for_each_reading_and_no_formula():
    first, _, other = csv.DictReader(io.StringIO(log_csv(summary())))
    assert (first["gpu"], first["reading"], first["mean"]) == ("0", "utilization_percent", "15.5")
    assert other["model"].startswith("'=cmd()")


def test_the_table_marks_partial_results_and_keeps_text_as_text():
    console = Console(file=io.StringIO(), width=80)
    console.print(log_table(summary()))
    lines = [" ".join(line.split()) for line in console.file.getvalue().splitlines()]
    assert "Utilization 10.0 15.5 21.0 %" in lines
    assert "Memory used 1.0 2.0 3.0 MiB" in lines
    assert "Partial: the GPU gave no reading in 1 of them" in lines
    assert "GPU 1 on node =cmd()[red]?[2J" in lines


@given(st.lists(st.floats(0, 100), min_size=1))
def test_the_statistics_are_those_of_the_values(values):
    (gpu,) = summary(HEADER + "".join(f",node,0,H100,1,{value},\n" for value in values)).gpus
    expected = (len(values), min(values), pytest.approx(statistics.fmean(values)), max(values))
    assert gpu.readings["utilization_percent"] == expected


def test_a_log_with_no_samples_says_so():
    with pytest.raises(UsageError, match="no samples"):
        summary(HEADER)


def test_it_needs_no_plot_extra():
    summary()
    script = (
        "import sys; sys.modules.update(pandas=None, bokeh=None, numpy=None)\n"
        "from gpumon.logs.summary import summarise_log\n"
        "from gpumon.views.csv_tables import log_csv\n"
        "print(log_csv(summarise_log('log.csv')))"
    )
    assert ",15.5," in subprocess.check_output([sys.executable, "-c", script], text=True)
