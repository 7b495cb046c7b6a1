"""The package as a whole: its wheel, its names and its generated page."""

import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest

import gpumon
from tests.support import ROOT

SOURCES = sorted((ROOT / "gpumon").rglob("*.py"))
TEMPLATES = [
    path for kind in ("html", "css", "js", "svg") for path in ROOT.glob(f"gpumon/**/*.{kind}")
]


def test_importing_it_and_asking_for_help_load_nothing_heavy():
    script = (
        "import sys, atexit, gpumon.cli\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "gpumon.cli.main(['--help'])"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "click" in loaded.split()
    assert not {"pynvml", "psutil", "rich", "influxdb_client", "pandas"} & set(loaded.split())


def test_the_daemon_loads_nothing_heavy_that_it_does_not_use():
    script = "import sys, gpumon.cli.record, gpumon.daemon.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "pynvml" in loaded.split()
    assert not {"psutil", "rich", "ssl", "pickle", "gpumon.queries"} & set(loaded.split())


@pytest.mark.slow
def test_the_wheel_has_every_module_and_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT / "gpumon", tmp_path / "source/gpumon")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "./source"]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(ROOT)) for path in (*SOURCES, *TEMPLATES)} <= set(
            archive.namelist()
        )
        archive.extractall(tmp_path)  # the working folder, which comes first on the path
    result = subprocess.run([sys.executable, "-m", "gpumon", "--version"], capture_output=True)
    assert result.stdout.decode() == f"gpumon {gpumon.__version__}\n"


def test_the_metrics_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/metrics_page.py"))["page"]()
    assert (ROOT / "docs/metrics.md").read_text() == page, "run python scripts/metrics_page.py"
