"""Runs a command as a shell would, so that it keeps its streams, terminal, signals and status."""

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpumon.jobs.endings import STOP_SIGNALS

# SIGTTIN and SIGTTOU are not passed on, because the terminal sends them to the whole job.
PASSED_ON = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGTTIN, signal.SIGTTOU)
}
# systemd and Slurm signal a job's processes one after another, so wait for them to finish.
SENDER_SECONDS = 0.05
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80


class Child:
    """The running command. The constructor starts it, and raises OSError if it cannot.

    Create this object before any thread, so that every thread has the signals blocked.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        # Orphans become our children and not those of init, so they stay in our process tree.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
        self._pid = _spawn(list(argv), mask)
        self._group_signals = _GroupSignals()
        self._was_interrupted = self._was_asked_to_stop = self._is_stopped = False
        self.killed_by: int | None = None
        self.got_stop_signal = False  # a launcher that gets one may still exit with status 1

    def wait(self) -> int:
        """Passes signals on until the command ends, and returns its status as a shell gives it."""
        while (status := self._reap()) is None:
            if self._is_stopped and self._was_asked_to_stop:
                self._was_asked_to_stop = False
                # gpumon stops too, so that the shell gets the terminal back.
                raise_with_default_action(signal.SIGTSTP)
            info = signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})
            if info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
        self._group_signals.close()
        self.killed_by = -status if status < 0 else None
        return 128 - status if status < 0 else status

    def exit_if_interrupted(self) -> None:
        """Ends gpumon with SIGINT if Ctrl-C ended the command.

        A shell leaves a loop when its child dies of SIGINT, but not when the child exits with 130.
        """
        late = signal.sigtimedwait({signal.SIGINT}, 0)  # Ctrl-C may have come before `wait` began
        was_interrupted = self._was_interrupted or (late and late.si_code == _SI_KERNEL)
        if was_interrupted and self.killed_by == signal.SIGINT:
            raise_with_default_action(signal.SIGINT)

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        number, is_from_kernel = info.si_signo, info.si_code == _SI_KERNEL
        if info.si_pid == os.getpid() or (is_from_kernel and number == signal.SIGXCPU):
            return  # this signal is about gpumon's own pipe, file or CPU time
        is_from_terminal = is_from_kernel and number in _FROM_THE_TERMINAL
        self._was_interrupted |= is_from_terminal and number in (signal.SIGINT, signal.SIGQUIT)
        self.got_stop_signal |= number in STOP_SIGNALS
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._was_asked_to_stop = number == signal.SIGTSTP
        reached_group = self._group_signals.has_received(number) or is_from_terminal
        if reached_group and os.getpgid(self._pid) == os.getpgrp():
            while number >= signal.SIGRTMIN and signal.sigtimedwait({number}, 0):
                pass  # real-time signals queue up, and the command has already got each of them
            return
        with contextlib.suppress(PermissionError):  # the command may run as root, under sudo
            os.kill(self._pid, number)

    def _reap(self) -> int | None:
        """Reaps the ended children. Returns the command's exit code if it has ended."""
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            pid, status = change
            if pid == self._pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                return os.waitstatus_to_exitcode(status)
            if pid == self._pid:
                self._is_stopped = os.WIFSTOPPED(status)
        return None


def raise_with_default_action(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})


def _spawn(argv: list[str], mask: set[int]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    spawn = partial(os.posix_spawnp, setsigmask=mask, setsigdef=ignored_by_python)
    try:
        return spawn(argv[0], argv, _environment())
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        path = shutil.which(argv[0]) or argv[0]
        with open(path, "rb") as file:
            if b"\0" in file.readline(80):
                raise
        return spawn("/bin/sh", ["sh", path, *argv[1:]], _environment())  # a script with no #!


def _environment() -> dict[bytes, bytes]:
    """Returns gpumon's original environment. In the C locale, Python adds LC_CTYPE."""
    environment = dict(os.environb)
    with contextlib.suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environment.pop(b"LC_CTYPE", None)
    return environment


class _GroupSignals:
    """Finds out whether a signal went to the whole job, or to gpumon alone.

    A signal does not say who else received it. So an idle `cat` runs in our process group, with
    the same signals blocked. A signal that is pending in `cat` went to the whole group, and the
    command has already received it.
    """

    def __init__(self) -> None:
        self._pending = 0
        self._cat = self._start()

    def has_received(self, number: int) -> bool:
        if self._cat:
            time.sleep(SENDER_SECONDS)
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{self._cat.pid}/status").read_text()
                self._pending |= int(status.partition("ShdPnd:")[2].split()[0], 16)
            self.close()
            self._cat = self._start()
        bit = 1 << (number - 1)
        was_pending, self._pending = self._pending & bit, self._pending & ~bit
        return bool(was_pending)

    def close(self) -> None:
        if self._cat:
            self._cat.kill()
            self._cat.communicate()

    @staticmethod
    def _start() -> "subprocess.Popen[bytes] | None":
        try:
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        except OSError:
            return None
