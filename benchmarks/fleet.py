"""128 simulated hosts of 8 GPUs, through the real encoder, spool and sender, into one server."""

import collections
import contextlib
import itertools
import json
import logging
import os
import statistics
import subprocess
import time

from benchmarks.harness import GPUMON, Lab, cpu_seconds, resident_mib
from benchmarks.simulation import HEALTHY_AGENT, flushes
from gpumon.config.settings import load_settings
from gpumon.model.catalogue import AGENT, PRESENCE, SUMS
from gpumon.model.periods import DAY_SECONDS, SECOND
from gpumon.model.points import Point
from gpumon.sampling.schedule import Depth
from gpumon.storage.batcher import Batcher
from gpumon.storage.choice import open_store
from gpumon.storage.influx.delivery import Delivery
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.server import Server
from tests.scripted import Scripted
from tests.servers import InfluxServer, VictoriaServer
from tests.stack import queries
from tests.support import wait_for
from tests.ticks import tick_at

HOSTS, SECONDS, SERIES = 128, 900, "gpu_measurements"
LONG_SECONDS = 6 * 3600


def _agent(lab, url, number):
    given = {"host": url, "username": "admin", "password": "pw", "hostname": f"node{number:03}"}
    return open_store(load_settings(given | {"state_dir": lab.folder()}, env_file=os.devnull))


def play(lab, server, hosts, seconds, end):
    """Each flush is a request of its own, as in life, but there is no pause between them."""
    stores = [_agent(lab, server.url, number) for number in range(hosts)]
    recordings = [flushes(seconds, number, end) for number in range(hosts)]
    for batches in itertools.zip_longest(*recordings, fillvalue=[]):
        for store, batch in zip(stores, batches, strict=True):
            store.store(batch)
            store.send()
        while any(store.status().backlog_bytes for store in stores):
            time.sleep(0.002)
    for store in stores:
        store.close(time.monotonic() + 5)
    assert not any(store.status().dropped for store in stores)
    return sum(store.status().stored for store in stores)


def _ingest(lab, server, end):
    began, cpu = time.perf_counter(), cpu_seconds(server.pid)
    points = play(lab, server, HOSTS, SECONDS, end)
    seconds, cpu = time.perf_counter() - began, cpu_seconds(server.pid) - cpu
    print(
        f"  {points:,} points at {points / seconds:,.0f}/s;"
        f" live, this fleet writes {points / SECONDS:,.0f}/s"
    )
    print(
        f"  the server needs {cpu / SECONDS:.3f} cores for that,"
        f" and {resident_mib(server.pid):.0f} MiB"
    )


def _timed(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def _dashboard(store, ask, end):
    seconds = collections.Counter()
    for title, panel in queries.panels(queries.dashboard("fleet", store)).items():
        for query in queries.queries(panel) if "targets" in panel else ():
            seconds[title] += _timed(ask, panel, queries.expand(query, SERIES, end - SECONDS, end))
    title, slowest = seconds.most_common(1)[0]
    print(f"  fleet dashboard: {seconds.total():.2f} s in all; {slowest:.2f} s for {title!r}")


def _time_command(server, *command, tries=3):
    run = [*GPUMON, *command, f"--host={server.url}", "--username=admin", "--password=pw"]
    times = []
    for _ in range(tries):
        began = time.perf_counter()
        text = subprocess.run(run, check=True, capture_output=True, text=True).stdout
        times.append(time.perf_counter() - began)
        assert "silent" not in text.partition("\n")[0], "the player fell behind the clock"
    print(f"  gpumon {' '.join(command)}: {min(times):.2f} s, the best of {tries}")


def _commands(lab, server):
    _time_command(server, "report", "--since=1h")
    end = int(time.time()) + 40  # so that the last minute is whole when top looks
    play(lab, server, HOSTS, 70, end)
    wait_for(lambda: time.time() > end - 10, 60)
    _time_command(server, "top", "--once")


def _print_disk(files):
    size = sum(path.stat().st_size for path in files if path.is_file())
    print(f"  {size / 8 / (LONG_SECONDS / 86_400) / 1e6:.1f} MB on disk for each GPU and day")


def fleet_influxdb():
    """15 minutes of the fleet; disk use from 6 hours of one host, after compaction."""
    with Lab() as lab:
        server, end = lab.influx(), int(time.time())
        _ingest(lab, server, end)
        print(f"  {len(server.query('SHOW SERIES', 'gpudb')):,} series")
        _dashboard("influxdb", lambda _, query: server.query(query, "gpudb"), end)
        _commands(lab, server)
    with Lab() as lab:
        config = {"data": {"cache-snapshot-write-cold-duration": "3s"}}
        server = lab.enter_context(InfluxServer(lab.folder(), config=config))
        play(lab, server, 1, LONG_SECONDS, None)
        wait_for(lambda: not any(wal.stat().st_size for wal in server.folder.rglob("*.wal")), 120)
        _print_disk(server.folder.rglob("*.tsm"))


def fleet_victoriametrics():
    """The same into a single VictoriaMetrics."""
    with Lab() as lab:
        server, end = lab.enter_context(VictoriaServer(lab.folder())), int(time.time())
        _ingest(lab, server, end)
        server.flush()
        (count,) = json.loads(server.request("GET", "/api/v1/series/count"))["data"]
        print(f"  {count:,} series")

        def ask(panel, query):
            if panel["type"] == "timeseries":
                span = {"start": end - SECONDS, "end": end, "step": 10}
                server.request("GET", "/api/v1/query_range", query=query, **span)
            else:
                server.request("GET", "/api/v1/query", query=query, time=end)

        _dashboard("prometheus", ask, end)
        _commands(lab, server)
    with Lab() as lab:
        server = lab.enter_context(VictoriaServer(lab.folder()))
        play(lab, server, 1, LONG_SECONDS, None)
        server.flush()
        server.request("GET", "/internal/force_merge")
        time.sleep(10)
        server.stop()
        _print_disk(server.folder.rglob("data/*/*/*/*.bin"))


def fleet_10000():
    """Two minutes of 10,000 GPUs into one VictoriaMetrics. The hosts are copies of one."""
    with Lab() as lab:
        flags = ["-memory.allowedBytes=8GiB"]
        server = lab.enter_context(VictoriaServer(lab.folder(), True, flags))
        settings = load_settings({"host": server.url, "hostname": "NAME"}, env_file=os.devnull)
        encoder, delivery = (
            Encoder(settings.labels),
            Delivery(Server(settings.endpoint), None, print),
        )

        def play_a_minute(end):
            """Returns the server's cores for each flush."""
            costs = []
            for batch in flushes(60, 0, end):
                text, cpu = "".join(map(encoder.line, batch)), cpu_seconds(server.pid)
                for n in range(1250):
                    own = text.replace("=NAME", f"=node{n}").replace("=GPU-0", f"=GPU-{n}")
                    delivery.send(own.encode().splitlines(keepends=True), None)
                costs.append((cpu_seconds(server.pid) - cpu) / 5)
            return costs

        # The player is slower than a fleet, so the second minute is dated to when it will be done.
        seconds = _timed(play_a_minute, int(time.time()))
        end = int(time.time() + 1.1 * seconds + 20)
        cores = statistics.median(play_a_minute(end))
        server.flush()
        (count,) = json.loads(server.request("GET", "/api/v1/series/count"))["data"]
        print(f"  {count:,} series; the server has {resident_mib(server.pid):.0f} MiB")
        print(f"  it needs {cores:.2f} cores for the writes")
        wait_for(lambda: time.time() > end - 20, 300)
        _time_command(server, "top", "--once", tries=1)


def _year_of_a_host(end):
    """Returns what tells that a host is expected: its marks, sums and last two days of reports."""
    points = [
        Point(PRESENCE, (), {"presence_seen_seconds": float(second)}, second * SECOND)
        for second in range(end - 365 * DAY_SECONDS, end, DAY_SECONDS)
    ]
    for measurement, fields, days, step in (
        (SUMS, {"sums_opened": 1}, 365, 6 * 3600),
        (AGENT, HEALTHY_AGENT, 2, 300),
    ):
        seconds = range(end - days * DAY_SECONDS, end, step)
        points += [Point(measurement, (), fields, second * SECOND) for second in seconds]
    return points


def _time_health(server):
    settings = load_settings({"host": server.url, "hostname": "NAME"}, env_file=os.devnull)
    endpoint = settings.endpoint._replace(username="admin", password="pw")
    encoder, delivery = Encoder(settings.labels), Delivery(Server(endpoint, 60), None, print)

    def send(points, numbers):
        text = "".join(map(encoder.line, points))
        for n in numbers:
            own = text.replace("=NAME", f"=node{n}").replace("=GPU-0", f"=GPU-{n}")
            delivery.send(own.encode().splitlines(keepends=True), None)

    now = int(time.time())
    send(_year_of_a_host(now - 60), range(HOSTS))
    for n in range(4):
        send(_year_of_a_host(now - (n + 1) * 30 * DAY_SECONDS), [HOSTS + n])
    end = int(time.time()) + 10  # much further ahead, the hosts would count as silent
    send([point for batch in flushes(120, 0, end) for point in batch], range(HOSTS))
    if isinstance(server, VictoriaServer):
        server.flush()
    run = [*GPUMON, "health", "--all", f"--host={server.url}", "--username=admin", "--password=pw"]
    tries = []
    for _ in range(5):
        began, own, servers = time.perf_counter(), sum(os.times()[2:4]), cpu_seconds(server.pid)
        text = subprocess.run(run, capture_output=True, text=True).stdout
        own, servers = sum(os.times()[2:4]) - own, cpu_seconds(server.pid) - servers
        tries.append((time.perf_counter() - began, own, servers))
        assert " 4 silent" in text and "1,024 GPUs" in text, text
    wall, own, servers = map(min, zip(*tries, strict=True))
    print(f"  {type(server).__name__}: {wall:.2f} s; CPU {own:.2f} s, and {servers:.2f} s there")


def fleet_health():
    """`health --all` on 1,024 GPUs with a year behind them and 4 silent hosts; the best of 5."""
    with Lab() as lab:
        _time_health(lab.influx())
    with Lab() as lab:
        _time_health(lab.enter_context(VictoriaServer(lab.folder())))


def fleet_spread():
    """Most requests in any 100 ms from agents that start together, and after a 20 s outage."""
    logging.getLogger("gpumon").setLevel(logging.ERROR)
    with Lab() as lab:
        server = lab.enter_context(contextlib.closing(Scripted()))
        agents = [Batcher(_agent(lab, server.url, number), 5) for number in range(HOSTS)]
        batch = next(flushes(1))[:1]

        def busiest(seconds, reply):
            slots = collections.Counter()
            server.answer = lambda _: slots.update([int(time.monotonic() * 10)]) or reply
            for _ in range(seconds):
                for agent in agents:
                    agent.write(tick_at(0, Depth.READINGS), batch)
                time.sleep(1)
            return max(slots.values())

        busiest(5, None)  # each agent's very first batch goes out at once
        steady = busiest(10, None)
        busiest(20, (503, "", {}))
        print(f"  {steady} of {HOSTS} in steady state, {busiest(10, None)} after the outage")
        for agent in agents:
            agent.finish(time.monotonic() + 5)
        for agent in agents:
            agent.join()
