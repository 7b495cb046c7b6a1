"""Runs the examples of the three contexts, and draws the notebook's plots in a browser."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, program
from tests.visdom_server import VisdomServer

EXAMPLES = ROOT / "examples"
REPORT_WHAT_IS_DRAWN = """
<script>setInterval(() => {
  const plots = Bokeh.index.roots.filter((view) => view.model.title && view.has_finished())
  document.title = JSON.stringify(plots.map(
    (view) => [view.model.title.text, view.model.renderers.map((line) => line.name)]))
}, 200)</script>
"""


@pytest.fixture
def env_file(influx, database):
    login = f"GPUMON_USERNAME={influx.username}\nGPUMON_PASSWORD={influx.password}\n"
    Path(".env").write_text(f"GPUMON_HOST={influx.url}\nGPUMON_DATABASE={database}\n{login}")


def run_script(name, *arguments):
    output = subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)
    assert float(re.search(r"Energy in joules: (\S+)", output)[1]) > 0
    return output


def run_notebook(name):
    """Returns what its cells show."""
    import nbclient
    import nbformat

    notebook = nbformat.read(EXAMPLES / name, 4)
    nbclient.NotebookClient(notebook, timeout=120).execute()
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]


def stored_utilization(influx, database):
    query = "SELECT max(utilization_percent) FROM gpu_measurements WHERE experiment = 'baseline'"
    return influx.query(query, database)[0]["max"]


@pytest.mark.slow
def test_file_script(driver):
    assert re.search(r"^0 +87.0 +41.0 +412.50 +61.0$", run_script("file_log.py"), re.MULTILINE)
    assert "GPU 1" in Path("gpu_log.html").read_text()


def test_influxdb_script(driver, influx, database, env_file):
    run_script("influxdb_log.py")
    assert stored_utilization(influx, database) == 87


@pytest.mark.frameworks
def test_visdom_script(driver, tmp_path):
    with VisdomServer(tmp_path / "visdom") as server:
        run_script("visdom_charts.py", server.url)
        assert len(server.windows()) == 4


@pytest.mark.frameworks
def test_influxdb_notebook(driver, influx, database, env_file):
    energy, _ = run_notebook("influxdb_log.ipynb")
    assert re.fullmatch(r"\{0: [\d.]+, 1: [\d.]+\}", energy["text/plain"])
    assert stored_utilization(influx, database) == 87


@pytest.mark.frameworks
def test_the_file_notebooks_plots_are_drawn_in_chromium(driver, tmp_path):
    chromium = program("chromium")
    page = tmp_path / "notebook.html"
    parts = (
        f"<script>{shown['application/javascript']}</script>"
        if "application/javascript" in shown
        else shown.get("text/html") or f"<pre>{html.escape(shown.get('text/plain', ''))}</pre>"
        for shown in run_notebook("file_log.ipynb")
    )
    page.write_text(f"<!doctype html><meta charset=utf-8>{''.join(parts)}{REPORT_WHAT_IS_DRAWN}")
    options = [
        *("--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"),
        *("--virtual-time-budget=10000", "--dump-dom"),
    ]
    result = subprocess.run([chromium, *options, page.as_uri()], capture_output=True, timeout=120)
    drawn = json.loads(re.search(rb"<title>(\[.*?)</title>", result.stdout)[1])
    assert drawn == [["Utilization", ["GPU 0", "GPU 1"]], ["Power", ["GPU 0", "GPU 1"]]]
