"""Runs gpumon with a given clock, user and PID namespace: launcher.py CLOCK_FILE gpumon ARGUMENTS

It replaces functions of the standard library only, so it knows nothing of gpumon's modules.
The daemon knows a run by the words `gpumon run` in its command line.
"""

import grp
import os
import pwd
import runpy
import sys
import time
from pathlib import Path

HOST_PID_NAMESPACE = "pid:[4026531836]"


def follow_clock(path):
    """The file has a rate, which is 0 for a clock that stands still, and an offset."""
    real_ns = time.time_ns

    def time_ns():
        rate, offset_ns = map(int, path.read_text().split())
        return rate * real_ns() + offset_ns

    time.time_ns = time_ns


def name_every_user(user, group):
    entry = pwd.struct_passwd((user, "x", os.getuid(), os.getgid(), "", os.getcwd(), "/bin/sh"))
    pwd.getpwuid = pwd.getpwnam = lambda _: entry
    grp.getgrgid = lambda number: grp.struct_group((group, "x", number, []))


def see_all_processes():
    """In a container, gpumon would not name the owner of a process that has no real GPU open."""
    real_link = os.readlink

    def readlink(path, **options):
        is_namespace = str(path) == "/proc/self/ns/pid"
        return HOST_PID_NAMESPACE if is_namespace else real_link(path, **options)

    os.readlink = readlink


if __name__ == "__main__":
    follow_clock(Path(sys.argv.pop(1)))
    name_every_user("vision", "lab")
    see_all_processes()
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
