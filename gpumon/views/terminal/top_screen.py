"""The live screen of `gpumon top`, which scrolls."""

import contextlib
import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, Group
from rich.text import Text

from gpumon.model.errors import Failure
from gpumon.queries.fleet import HostNow
from gpumon.views.terminal import top

_KEY = re.compile(r"\x1b[\[O][0-9]*.|.", re.DOTALL)
_LINE_KEYS = {"j": 1, "\x1b[B": 1, "\x1bOB": 1, "k": -1, "\x1b[A": -1, "\x1bOA": -1}
_PAGE_KEYS = {" ": 1, "\x1b[6~": 1, "b": -1, "\x1b[5~": -1}


class Pager:
    """Keeps the scroll position, and whether the screen lists hosts or GPUs."""

    def __init__(self, hosts: Sequence[HostNow], is_simulated: bool, height: int) -> None:
        self.hosts = hosts
        self._is_simulated = is_simulated
        self._page_rows = 1
        self._first_row = 0
        self._by_host = len(hosts) > 1 and sum(len(h.gpus) or 1 for h in hosts) > height - 3

    def press(self, key: str) -> None:
        if key == "h":
            self._by_host, self._first_row = not self._by_host, 0
        self._first_row += _LINE_KEYS.get(key, 0) + self._page_rows * _PAGE_KEYS.get(key, 0)

    def lines(self, now_ns: int, width: int, height: int) -> list[Text]:
        view = top.host_lines if self._by_host else top.gpu_lines
        header, *rows = view(self.hosts, now_ns, width)
        if not self._by_host:
            rows += top.problem_lines(self.hosts)
        footer = [top.legend()] if self._by_host else []
        self._page_rows = max(1, height - 3 - len(footer))
        self._first_row = max(0, min(self._first_row, len(rows) - self._page_rows))
        shown = rows[self._first_row : self._first_row + self._page_rows]
        keys = f"q quit  h {'GPUs' if self._by_host else 'hosts'}"
        if len(shown) < len(rows):
            first, last = self._first_row + 1, self._first_row + len(shown)
            keys += f"  ↑ ↓ space b scroll  {first}-{last} of {len(rows)}"
        return [
            top.summary(self.hosts, self._is_simulated),
            header,
            *shown,
            *footer,
            Text(keys, "dim"),
        ]


def clipped(lines: Sequence[Text]) -> Group:
    """Cuts long lines at the edge of the screen instead of wrapping them."""
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def show_live(
    read_hosts: Callable[[], list[HostNow]], is_simulated: bool, refresh_seconds: float
) -> None:
    """Shows the screen until q is pressed. While reading fails, the error replaces the table."""
    console = Console()
    pager = Pager(read_hosts(), is_simulated, console.height)
    due, problem = time.monotonic() + refresh_seconds, None
    with _keyboard() as read_keys, console.screen() as screen:
        while True:
            if problem:
                screen.update(Text(f"{problem}\nTrying again; q quits.", "yellow"))
            else:
                screen.update(clipped(pager.lines(time.time_ns(), *console.size)))
            for key in read_keys(max(0, due - time.monotonic())):
                if key == "q":
                    return
                pager.press(key)
            if time.monotonic() >= due:
                try:
                    pager.hosts, problem = read_hosts(), None
                except Failure as error:
                    problem = str(error)
                due = time.monotonic() + refresh_seconds


@contextlib.contextmanager
def _keyboard() -> Iterator[Callable[[float], list[str]]]:
    descriptor = sys.stdin.fileno()

    def read_keys(timeout: float) -> list[str]:
        if not select.select([descriptor], [], [], timeout)[0]:
            return []
        return _KEY.findall(os.read(descriptor, 1024).decode("latin-1")) or ["q"]

    before = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor)
    try:
        yield read_keys
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have gone
            termios.tcsetattr(descriptor, termios.TCSADRAIN, before)
