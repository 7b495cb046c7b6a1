"""The daemon's stages with a real page, made-up GPUs and a made-up clock, into each store."""

import os
import subprocess
from datetime import date
from types import SimpleNamespace

import pytest

from gpumon.accounting.prices import PriceChange, Prices
from gpumon.accounting.rates import Rates
from gpumon.accounting.stages import HolderStage, LedgerStage
from gpumon.config.parsing import metrics_page
from gpumon.config.settings import load_settings
from gpumon.daemon import server_stage
from gpumon.jobs.stage import JobStage
from gpumon.model.catalogue import PID, SERVER
from gpumon.model.errors import PartErrors
from gpumon.model.points import make_tags
from gpumon.queries.job import read_job
from gpumon.sampling.pipeline import Pipeline
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.inference import scraper
from tests.inference.pages import PageServer, reply, vllm
from tests.jobs.test_hangs import spinning
from tests.queries.test_jobs import kinds, opened
from tests.storage.transfers import Transfer
from tests.stores import Store, agent, at
from tests.support import wait_for
from tests.traces import HEALTHY, sample

LISTENS, OTHER = os.getpid(), 1  # this process serves the page
TWO_JOBS = {0: (7, LISTENS), 1: (8, OTHER)}  # the job and the process on each GPU


@pytest.fixture
def record(monkeypatch):
    clock = SimpleNamespace(now=0)
    for module in (scraper, server_stage):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def record(page_at, start=0, end=100, gpus=TWO_JOBS, readings=lambda second: {}):
        """Returns the points of one daemon's life."""
        clock.now, errors, stored = start, PartErrors(), []
        with PageServer(page_at(start)) as server:
            stage = server_stage.ServerStage(metrics_page(server.url), 1, errors)
            jobs = JobStage(load_settings({"hostname": "node1"}), None)
            pipeline = Pipeline([HolderStage(False, True), LedgerStage(5), stage, jobs], errors)
            for number, second in enumerate(range(start, end + 1, 5), 1):
                wait_for(lambda: len(server.requests) >= number and not stage._is_reading)  # noqa: B023
                clock.now, server.page = second, page_at(second)
                tick = Tick(at(second), second, Depth.FULL)
                result = pipeline.process(tick, [*points_of(tick, gpus, readings(second))])
                own = [p._replace(time_ns=tick.time_ns) for p in result.points]
                stored += [*own, *result.past, agent(tick.time_ns)]
            stored += pipeline.finish()
            pipeline.close()
        assert not errors.count
        return stored

    return record


def points_of(tick, gpus, readings):
    for index, (job, pid) in gpus.items():
        for point in sample(index, HEALTHY | {"pid": pid} | readings):
            if point.measurement == PID:
                point = point.with_fields({"job_root_pid": pid if pid == OTHER else LISTENS})
                point = point._replace(tags=point.tags + make_tags({"job_id": job}))
            yield point._replace(time_ns=tick.time_ns)


def steady(second):
    return vllm((10**6 + 40 * second, 80 * second), (10 * second, 0), running=1)


def assert_steady(work, seconds):
    """The GPU draws 550 W and costs 1 a second."""
    assert (work["tokens"], work["prompt_tokens"]) == (50 * seconds, 80 * seconds)
    assert work["tokens_per_second"] == pytest.approx(50)
    assert work["joules_per_token"] == pytest.approx(11)
    assert work["cost_per_million_tokens"] == pytest.approx(20_000)


def test_the_tokens_go_to_the_job_that_listens_also_over_a_daemons_restart(store, record):
    def page_at(second):
        return reply(500) if 30 <= second < 60 else steady(second)

    store.write(record(page_at) + record(page_at, start=200, end=300))
    assert_steady(opened(store, "7")["throughput"], 95 + 95)
    assert opened(store, "8")["throughput"] is None


def test_tokens_across_a_change_of_price_cost_each_price_for_its_time(store, record):
    store.write(record(steady) + record(steady, start=200, end=300))
    change = PriceChange(at(150), date.min, Rates(gpu_hour=3 * 3600))
    with store.reader() as reader:
        job = read_job(reader, "7", at(1000), Prices(gpu_hour=3600, changes=(change,)))
    assert job.details.throughput.cost == pytest.approx(95 + 3 * 95)


def test_a_server_that_is_started_again_as_another_job_has_a_count_of_its_own(tmp_path, record):
    def page_at(second):
        gpus[0] = (7 if second < 50 else 9, LISTENS)
        if second == 50:
            return lambda file: None  # it closes the connection
        return steady(second) if second < 50 else vllm((50 * (second - 50), 80 * (second - 50)))

    store, gpus = Store(tmp_path), {}
    store.write(record(page_at, gpus=gpus))
    assert_steady(opened(store, "7")["throughput"], 45)
    assert_steady(opened(store, "9")["throughput"], 45)


def test_the_workers_of_the_listener_are_the_server_unless_they_are_two_jobs(tmp_path, record):
    store = Store(tmp_path)
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as worker:
        store.write(record(steady, gpus={0: (7, worker.pid)}))
        store.write(record(steady, gpus={1: (8, worker.pid), 2: (9, LISTENS)}))
    assert_steady(opened(store, "7")["throughput"], 95)
    assert opened(store, "8")["throughput"] is opened(store, "9")["throughput"] is None


def test_the_tokens_outlast_a_roll_up_and_a_transfer(tmp_path, influx, record):
    transfer = Transfer(tmp_path, influx)
    transfer.history.write(record(steady))
    transfer.roll_up(at(3600))
    assert_steady(opened(transfer.history, "7", now=5000)["throughput"], 95)
    transfer.send()
    assert_steady(opened(transfer.server, "7", now=5000)["throughput"], 95)


def test_without_a_known_job_the_tokens_are_stored_for_none(tmp_path, record, caplog):
    store, points = Store(tmp_path), record(steady, gpus={0: (7, OTHER)})
    store.write(points)
    assert opened(store, "7")["throughput"] is None
    last = [point for point in points if point.measurement == SERVER][-1]
    assert (last.tag("job_id"), last.fields["served_tokens"]) == (None, 50 * 95)
    assert (last.fields["requests_running"], last.fields["requests_waiting"]) == (2, 2)
    assert caplog.text.count("not known which job serves") == 1


def test_the_energy_is_unknown_if_the_job_has_other_work_or_the_count_has_a_hole(tmp_path, record):
    def page_at(second):
        return steady(second) if second < 30 else reply(500) if second < 60 else vllm((second, 0))

    store = Store(tmp_path)
    store.write(record(steady, gpus={0: (7, LISTENS), 1: (7, OTHER)}))
    store.write(record(page_at, gpus={2: (9, LISTENS)}))
    for job, tokens in (("7", 50 * 95), ("9", 50 * 25 + 95)):
        work = opened(store, job)["throughput"]
        assert (work["tokens"], work["joules_per_token"]) == (tokens, None)


def test_only_the_server_hangs_in_the_alert_and_in_the_stored_job(store, record):
    def readings(second):
        return spinning("H100") | {"utilization_percent": 0} if second > 60 else {}

    points = record(lambda second: steady(min(second, 60)), end=400, readings=readings)
    store.write(points)
    assert [p.fields["job_id"] for p in points if p.tag("kind") == "job_hang"] == ["7"]
    assert {p.tag("job_id") for p in points if "hang_since_seconds" in p.fields} == {"7"}
    assert "hang" in kinds(opened(store, "7"))
    assert "hang" not in kinds(opened(store, "8"))
