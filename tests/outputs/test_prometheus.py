import contextlib
import http.client
import socket
import time

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpumon.accounting.holders import by_owner
from gpumon.config.settings import load_settings
from gpumon.daemon.outputs import open_outputs
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.errors import UsageError
from gpumon.model.points import Labels, Point
from gpumon.outputs.prometheus.exporter import Exporter
from gpumon.recording.recorder import Recorder
from gpumon.recording.stages import reading_stages
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.demo import DemoSource
from gpumon.storage.influx.lines import Encoder
from tests.support import free_port, wait_for

LABELS = Labels("lab", (("host", "node1"), ("rack", "a 1")))
TAGS = (("gpu", "0"), ("uuid", "GPU-0"))
HOUR = 3600  # a polling interval under which no sample of a test grows stale


def scrape(port):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    ) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    # The parser would add _total to the name of each counter.
    families = text_string_to_metric_families(text.replace(" counter\n", " gauge\n"))
    return [sample for family in families for sample in family.samples]


@contextlib.contextmanager
def exporting(labels=LABELS):
    """Yields a function that hands over a sample, then scrapes."""
    port = free_port()
    with contextlib.closing(Exporter(("127.0.0.1", port), labels, HOUR)) as exporter:
        assert scrape(port) == []

        def serve(points, depth=Depth.FULL, age=0):
            exporter.write_stored(tick := Tick(0, time.monotonic() - age, depth), points)
            exporter.write(tick, points)
            return scrape(port)

        yield serve


def gpu(**fields):
    return Point(GPU, TAGS, fields, 0)


def values(samples):
    return {sample.name: sample.value for sample in samples}


def test_names_labels_and_values_are_those_of_victoriametrics(victoria):
    points = by_owner(DemoSource().read(Tick(time.time_ns(), 0, Depth.FULL)))
    victoria.write("db", "".join(map(Encoder(LABELS).line, points)))
    with exporting() as serve:
        served = {
            frozenset({"__name__": s.name, **s.labels}.items()): s.value
            for s in serve(points)
            if not s.name.endswith("_info")
        }
    stored = {
        frozenset(series["metric"].items() - {("db", "db")}): series["values"][0]
        for series in wait_for(lambda: victoria.export('{host="node1"}'))
        if series["metric"]["__name__"]
        not in ("lab_health_reason", "lab_driver_version", "lab_serial_number", "lab_process_pids")
    }
    assert len(served) > 400
    assert served == pytest.approx(stored)


def test_slow_fields_last_between_full_samples_but_not_past_the_gpu():
    holder = Point(PROCESS, (*TAGS, ("user", "vision")), {"processes": 1}, 0)
    with exporting() as serve:
        serve([gpu(up=1, power_watts=70.0, health=0), holder])
        between = values(serve([gpu(up=1)], Depth.READINGS))
        assert between == {"lab_up": 1, "lab_health": 0, "lab_process_processes": 1}
        assert values(serve([gpu(up=0)], Depth.READINGS)) == {"lab_up": 0}


def test_nothing_is_served_once_sampling_has_stopped():
    with exporting() as serve:
        assert serve([gpu(up=1)], age=3 * HOUR) == []
        assert values(serve([gpu(up=1)])) == {"lab_up": 1}


def test_ledger_intervals_become_totals_that_outlast_their_holder():
    left = Point(PROCESS, (*TAGS, ("user", "vision")), {"held_seconds": 2.0}, 0)
    with exporting() as serve:
        serve([gpu(up=1, energy_delta_joules=5.0), left])
        served = values(serve([gpu(up=1, energy_delta_joules=4.0)]))
    assert {name: value for name, value in served.items() if value} == {
        "lab_up": 1,
        "lab_booked_energy_joules_total": 9,
        "lab_process_booked_held_seconds_total": 2,
    }
    assert served["lab_process_booked_cause_hung_seconds_total"] == 0
    assert "lab_process_booked_cause_hung_joules_total" not in served


def test_any_name_becomes_legal_and_values_stay_text():
    with exporting(Labels("4 gpus-é", (("my-tag", 'say "é"} 1'),))) as serve:
        (sample,) = serve([gpu(up=1)])
    assert (sample.name, sample.labels["my_tag"]) == ("_4_gpus___up", 'say "é"} 1')


@pytest.mark.parametrize("tags", [(("a-b", "1"), ("a_b", "2")), (("--name--", "1"),)])
def test_tags_that_would_collide_are_refused(tags):
    with pytest.raises(UsageError, match="Rename it"):
        Exporter(("127.0.0.1", free_port()), Labels("lab", tags), 1)


def test_a_taken_port_gets_one_message(gpumon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpumon("--demo", "--prometheus", taken.getsockname()[1])
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert "Address already in use" in message
    assert "free port" in message


def test_the_daemon_serves_real_readings_on_loopback_alone(driver, gpumon):
    port = free_port()
    daemon = gpumon.start("--prometheus", port)
    daemon.wait_for_output("Recording 2 GPUs")
    wait_for(lambda: values(scrape(port)).get("gpu_measurements_agent_gpus_up") == 2)
    sockets = psutil.Process(daemon.pid).net_connections()
    assert [tuple(s.laddr) for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", port)]
    assert daemon.stop() == 0


def test_a_recording_that_stops_frees_its_port():
    port = free_port()
    settings = load_settings({"prometheus": port, "demo": True})
    recorder = Recorder(settings, reading_stages(settings), outputs=open_outputs(settings))
    recorder.start()
    wait_for(lambda: scrape(port))
    recorder.stop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
