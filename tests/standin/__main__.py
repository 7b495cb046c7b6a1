"""Run a command on the stand-in driver: python -m tests.standin -- gpumon doctor"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile

from . import BUILDS, PROFILES, Driver


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.standin", description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, default="h100")
    parser.add_argument("--count", type=int, default=2, help="how many GPUs")
    parser.add_argument("--build", choices=BUILDS, default="current")
    parser.add_argument("--real_times", action="store_true", help="each call takes an H100's time")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(folder)
        driver.install(*[options.profile] * options.count)
        if options.real_times:
            driver.take_real_times()
        environment = os.environ | driver.environment(options.build)
        child = subprocess.Popen(options.command, env=environment)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal tells the child itself
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
