"""A command in a terminal of its own."""

import contextlib
import fcntl
import os
import pty
import signal
import subprocess
import termios


@contextlib.contextmanager
def in_terminal(*command):
    keyboard, terminal = pty.openpty()
    process = subprocess.Popen(
        command,
        stdin=terminal,
        stdout=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    try:
        yield process, keyboard
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(keyboard)
        os.close(terminal)
