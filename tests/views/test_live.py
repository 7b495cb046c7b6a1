import fcntl
import io
import os
import pty
import re
import shlex
import struct
import subprocess
import termios

from rich.console import Console
from rich.text import Text

from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest
from gpumon.sampling.schedule import Depth
from gpumon.storage.store import Status
from gpumon.views.terminal.live import live_view
from tests.terminals import in_terminal
from tests.ticks import tick_at

GPU_0 = (("gpu", "0"), ("uuid", "GPU-a"), ("model", "[bold]M"))


def draw(latest, *statuses):
    console = Console(file=io.StringIO(), width=120)
    console.print(live_view(Text(""), latest.snapshot, latest.trends, statuses, 120))
    return console.file.getvalue()


def test_a_terminal_shows_the_table_within_80_columns(gpumon):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        [*gpumon.command, "--demo"], env=environment | {"TERM": "xterm"}, **streams
    ) as daemon:
        os.close(theirs)
        output = b""
        while not re.search(rb"[1-9]\d* points stored", output):
            output += os.read(ours, 65_536)
        os.close(ours)  # the terminal goes away
        daemon.terminate()
    lines = re.sub(r"\x1b\[[\d;?]*\w", "", output.decode(errors="ignore")).splitlines()
    assert daemon.returncode == 0
    assert any("SIMULATED GPUs" in line and "gpumon on demo" in line for line in lines)
    assert any(re.match(r"7 +─+ +0% .* free", line) for line in lines)
    assert any(re.match(r"5 .* student", line) for line in lines)
    # The first log line may come before the table, and the last line end within an escape code.
    assert max(len(line) for line in lines[:-1] if not line.startswith("Recording")) <= 80


def test_a_daemon_in_the_background_leaves_the_terminal_alone(gpumon):
    script = f"set -m; {shlex.join(map(str, gpumon.command))} --demo --duration=2 & wait; echo END"
    with in_terminal("bash", "-c", f"exec 2>&1; {script}") as (_, screen):
        output = b""
        while b"END" not in output:
            output += os.read(screen, 65_536)
    assert b"Stored" in output
    assert b"Held by" not in output
    assert b"\x1b[?25l" not in output


def test_owners_last_between_full_samples_but_not_past_a_gpus_loss():
    latest = Latest()
    owner = Point(PROCESS, (*GPU_0, ("user", "[red]lab"), ("command", "x")), {"processes": 1}, 0)
    full = {"up": 1, "power_watts": 333.0, "health": 2, "health_reason": "needs a reset"}
    latest.write(tick_at(0), [Point(GPU, GPU_0, full, 0), owner])
    latest.write(tick_at(1, Depth.READINGS), [Point(GPU, GPU_0, {"up": 1}, 0)])
    screen = draw(latest)
    assert all(text in screen for text in ("[red]lab", "[bold]M", "FAULT", "needs a reset"))
    assert "333" not in screen
    assert "0%" not in screen
    latest.write(tick_at(2, Depth.READINGS), [Point(GPU, GPU_0, {"up": 0}, 0)])
    screen = draw(latest)
    assert "DOWN" in screen
    assert "lab" not in screen
    assert "free" not in screen


def test_the_status_line_shows_trouble():
    screen = draw(Latest(), Status("there", 1200, 7, 2_500_000, "Cannot reach it."))
    assert "1,200 points stored in there; 2.5 MB waiting; 7 dropped\nCannot reach it." in screen
