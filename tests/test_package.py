"""The package as a whole: its wheel, its layers and its generated page."""

import ast
import runpy
import shutil
import subprocess
import sys
import zipfile

import gpumon
from tests.support import ROOT

# A module imports only from its own layer and those above it.
LAYERS = [
    "catalogue errors metrics parsing envfile settings",
    "schedule sampler",
    "sources",
    "sinks",
    "analysis",
    "shared recorder",
    "views",
    "checks present library monitor collector callbacks file influxdb visdom",
    "cli __main__ __init__",
]
SOURCES = sorted((ROOT / "gpumon").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_follow_the_layers():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    upward = [
        (str(path.relative_to(ROOT)), ".".join(name))
        for path in SOURCES
        for name in imports(path)
        if name[0] == "gpumon" and name[1] != "__version__"
        if layer[name[1]] > layer[path.relative_to(ROOT / "gpumon").parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_only_the_nvml_package_imports_pynvml():
    users = {path.parent for path in SOURCES if any(n[0] == "pynvml" for n in imports(path))}
    assert users == {ROOT / "gpumon/sources/nvml"}


def test_importing_it_and_asking_for_help_load_nothing_heavy():
    script = (
        "import sys, atexit, gpumon.cli\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "gpumon.cli.main(['--help'])"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "click" in loaded.split()
    assert not {"pynvml", "psutil", "rich", "influxdb_client", "pandas"} & set(loaded.split())


def test_the_wheel_has_every_module_and_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT / "gpumon", tmp_path / "source/gpumon")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "./source"]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(ROOT)) for path in SOURCES} <= set(archive.namelist())
        archive.extractall(tmp_path)  # the working folder, which comes first on the path
    result = subprocess.run([sys.executable, "-m", "gpumon", "--version"], capture_output=True)
    assert result.stdout.decode() == f"gpumon {gpumon.__version__}\n"


def test_the_metrics_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/metrics_page.py"))["page"]()
    assert (ROOT / "docs/metrics.md").read_text() == page, "run python scripts/metrics_page.py"
