"""The web pages and the notifications."""

import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import psutil

from benchmarks.fleet import HOSTS, play
from benchmarks.harness import GPUMON, Lab, resident_mib
from tests.support import free_port, program, wait_for
from tests.web.client import get

RECORDED_SECONDS, LOAD_SECONDS, VISITORS = 120, 30, 100


def fleet_page():
    """The Fleet page of 1,024 GPUs in InfluxDB, until Chromium has loaded it."""
    from playwright.sync_api import sync_playwright

    from gpumon.web.query_service import FLEET_SECONDS

    with Lab() as lab, sync_playwright() as playwright:
        server, port = lab.influx(), free_port()
        play(lab, server, HOSTS, RECORDED_SECONDS, int(time.time()))
        login = [f"--host={server.url}", "--username=admin", "--password=pw"]
        lab.start([*GPUMON, "serve", port, *login], lab.driver(1)).wait_for_output("pages are at")
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()

        def load(pause):
            page.goto("about:blank")
            if pause:  # the hosts go on recording, or else they would count as silent
                play(lab, server, HOSTS, 30, int(time.time()) + pause)
                time.sleep(pause)
            began = time.perf_counter()
            page.goto(f"http://127.0.0.1:{port}/")
            seconds = time.perf_counter() - began
            assert page.locator(".tile").count() == 8 * HOSTS
            return seconds

        first = [load(2 * FLEET_SECONDS + 1) for _ in range(5)]
        later = [load(0) for _ in range(5)]
        print(
            f"  {statistics.median(first):.2f} s if no one else is looking, and the store is asked"
        )
        print(f"  {statistics.median(later):.2f} s otherwise")


def busy_pages():
    """Ticks that a daemon with --web misses at 10 Hz, while 100 visitors ask without a pause."""
    with Lab() as lab:
        server, port = lab.influx(), free_port()
        daemon = lab.daemon(lab.driver(), "--web", port, "--polling_interval=0.1", server=server)
        daemon.wait_for_output("pages are at")
        ends_at = time.monotonic() + LOAD_SECONDS

        def visit(number):
            paths = ("/", "/health", f"/usage?{urlencode({'since': f'{number + 1}m'})}", "/jobs")
            count = 0
            while time.monotonic() < ends_at:
                count += get(port, paths[count % len(paths)]).status == 200
            return count

        with ThreadPoolExecutor(VISITORS) as visitors:
            answers = sum(visitors.map(visit, range(VISITORS)))
        (child,) = psutil.Process(daemon.pid).children()
        memory = resident_mib(child.pid)
        daemon.stop()
        query = 'SELECT max("missed_ticks") FROM gpu_measurements_agent'
        (row,) = server.query(query, "bench")
        print(f"  {row['max']} missed in {LOAD_SECONDS} s and {answers:,} pages")
        print(f"  the pages' process took {memory:.0f} MiB")


def message_delay():
    """From a fatal Xid to its message at a webhook, from the daemon and from gpumon serve."""
    from tests.receivers import Webhook

    with Lab() as lab:
        server, driver = lab.influx(), lab.driver()
        hooks = {
            name: lab.enter_context(contextlib.closing(Webhook())) for name in ("daemon", "serve")
        }
        lab.daemon(driver, "--notify", hooks["daemon"].url, server=server).wait_for_output(
            "Recording"
        )
        login = [f"--host={server.url}", "--username=admin", "--password=pw", "--database=bench"]
        command = [*GPUMON, "serve", free_port(), *login, "--notify", hooks["serve"].url]
        lab.start(command, driver).wait_for_output("pages are at")
        delays = {name: [] for name in hooks}
        for number in range(5):
            time.sleep(7.3)
            began = time.monotonic()
            driver.gpus[number].xid(120)

            def have_arrived(number=number, began=began):
                for name, hook in hooks.items():
                    if len(hook.messages) > len(delays[name]):
                        delays[name].append(time.monotonic() - began)
                return all(len(each) > number for each in delays.values())

            wait_for(have_arrived)
        for name, seconds in delays.items():
            print(f"  {name}: at most {max(seconds):.1f} s, of {len(seconds)} faults")
