import shlex

import pytest

from gpumon.cli import main
from gpumon.model.errors import log


@pytest.fixture
def start(monkeypatch):
    """Runs a command line. Returns the exit status, and the settings that a daemon would get."""
    started = []
    monkeypatch.setattr("gpumon.daemon.main.run_daemon", started.append)
    for name in ("handlers", "propagate", "level"):  # the command sets up logging
        monkeypatch.setattr(log, name, getattr(log, name))

    def start(line):
        with pytest.raises(SystemExit) as caught:
            main(shlex.split(line))
        return caught.value.code, started.pop() if started else None

    return start
