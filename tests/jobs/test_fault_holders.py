"""Who is stored with a fault, from the stand-in driver and the kernel log through the daemon."""

import os
import subprocess

import pytest

from gpumon.accounting.prices import Prices
from gpumon.jobs.fault_holders import has_hit
from gpumon.model.catalogue import EVENT
from gpumon.model.events import FAULT_KINDS
from gpumon.model.periods import DAY, SECOND, Period
from gpumon.queries.job import read_job
from gpumon.queries.jobs import list_jobs
from gpumon.queries.selection import Selection
from gpumon.sources.system import user_name
from tests.standin import Process
from tests.stepping import SteppedDaemon
from tests.stores import Store
from tests.support import wait_for
from tests.ticks import of

GPU_IS_LOST, UNUSED_PID = 15, 2**22


class Host:
    """A daemon on one GPU. Each process belongs to the scheduler's job that it is named by."""

    def __init__(self, driver):
        self.driver, self.gpu = driver, driver.gpus[0]
        self.daemon, self.events, self.stored, self._children = None, [], [], {}

    def start(self, **options):
        self.daemon = SteppedDaemon(**options)
        # As on a host, wherever the tests run.
        self.daemon.recorder.gpu_source._owners.sees_host = True

    def pid(self, job):
        if job not in self._children:
            environment = os.environ | {"SLURM_JOB_ID": job}
            self._children[job] = subprocess.Popen(["sleep", "600"], env=environment)
        return self._children[job].pid

    def put(self, *jobs, sliced=False):
        self.gpu.set_processes(
            Process(self.pid(job), instance=slot if sliced else None)
            for slot, job in enumerate(jobs)
        )
        self.gpu.memory_used += 2**20

    def kill(self, job):
        self._children[job].kill()
        self._children[job].wait()

    def xid(self, code, job=None):
        """With a job, the kernel log names its process."""
        if job:
            self.gpu.log_xid(code, f"pid={self.pid(job)}, name=sleep, Ch 00000008")
        self.gpu.xid(code)

    def run(self, seconds):
        if not self.daemon:
            self.start()
        for _ in range(seconds):
            points = self.daemon.step()
            self.events += of(EVENT, points)
            self.stored += [self._on_daemons_clock(point) for point in points]

    def _on_daemons_clock(self, point):
        if point.measurement != EVENT or point.tag("kind") == "job_end":
            return point
        return point._replace(time_ns=self.daemon.now_ns() + point.time_ns % SECOND)

    def fault(self):
        """Takes a tick, and returns the only fault that has been stored."""
        self.run(1)
        (fault,) = [each for each in self.events if each.tag("kind") in FAULT_KINDS]
        return fault

    def jobs_at_fault(self):
        return self.fault().fields["fault_jobs"]

    def blamed(self, store, code="xid"):
        """Returns the jobs that have this finding, which `jobs` and `job` must agree on."""
        store.write(self.stored)
        now_ns = self.daemon.now_ns() + 60 * SECOND
        with store.reader() as reader:
            period = Period(now_ns - DAY, now_ns)
            rows = list_jobs(reader, period, now_ns, Selection(), Prices(), "start").jobs
            opened = {row.id: read_job(reader, row.id, now_ns, Prices()) for row in rows}
        listed = {row.id for row in rows if code in row.verdict_codes}
        assert {name for name, job in opened.items() if code in job.verdict.codes} == listed
        return listed

    def stop(self):
        self.driver.heal()
        self.daemon.stop()
        for job in self._children:
            self.kill(job)


@pytest.fixture
def host(driver):
    driver.install("h100")
    made = Host(driver)
    yield made
    made.stop()


def holder_fields(fault):
    return {name: value for name, value in fault.fields.items() if name.startswith("fault_")}


def test_a_fault_has_the_jobs_users_and_commands_of_all_holders(host):
    host.put("1", "2")
    host.run(2)
    host.xid(48)
    assert holder_fields(host.fault()) == {
        "fault_jobs": "1,2",
        "fault_holders": f"{user_name(os.getuid())} (sleep)",
        "fault_holder_count": 2,
    }


def test_a_fault_after_a_job_has_left_has_no_holder(host):
    host.put("1")
    host.run(2)
    host.put()
    host.run(1)
    host.xid(48)
    assert holder_fields(host.fault()) == {"fault_holder_count": 0}


@pytest.mark.parametrize("interval", [1, 60])
@pytest.mark.parametrize("named", [None, "2"])
def test_a_job_that_no_sample_has_seen_gets_its_fault(host, interval, named):
    host.start(polling_interval=interval)
    host.put("1")
    host.run(12)
    host.put("2")
    host.xid(31, named)
    assert host.jobs_at_fault() == "2"


@pytest.mark.parametrize("code", [31, 48])
def test_the_job_after_a_named_process_is_no_holder(host, code):
    host.put("1")
    host.run(2)
    host.xid(code, "1")
    host.kill("1")
    host.put("2")
    assert host.jobs_at_fault() == "1"


def test_a_job_that_a_harmful_fault_has_ended_is_a_holder_beside_the_next(host):
    host.put("1")
    host.run(2)
    host.xid(48)
    host.kill("1")
    host.put("2")
    assert host.jobs_at_fault() == "1,2"


@pytest.mark.parametrize("still_listed", [(), ("1",)])
def test_a_job_that_dies_of_a_fault_is_its_holder(host, still_listed):
    host.put("1")
    host.run(2)
    host.xid(31)
    host.kill("1")
    host.put(*still_listed)
    assert host.jobs_at_fault() == "1"


def test_a_job_that_may_have_left_long_before_is_not_called_a_holder(host):
    host.start(polling_interval=60)
    host.put("1")
    host.run(30)
    host.put()
    host.xid(31)
    assert holder_fields(host.fault()) == {}


@pytest.mark.parametrize(("is_alive", "is_known"), [(True, True), (False, False)])
def test_a_named_process_that_was_never_listed_clears_the_job_before(host, is_alive, is_known):
    host.put("1")
    host.run(2)
    host.put()
    host.xid(31, "2")
    if not is_alive:
        host.kill("2")
    fault = host.fault()
    assert not has_hit(fault, "1")
    assert has_hit(fault, "2") == is_known
    assert fault.fields["fault_holder_count"] == 1


def test_a_bystander_that_a_hardware_fault_names_is_no_holder(host):
    host.put("1")
    host.run(2)
    host.xid(48, "2")
    assert host.jobs_at_fault() == "1"


def test_a_lost_gpu_has_the_holders_of_its_last_listing(host):
    host.put("1")
    host.run(2)
    host.gpu.fail(GPU_IS_LOST)
    assert host.jobs_at_fault() == "1"


def test_a_stalled_gpu_has_the_holders_of_its_last_listing(host):
    host.put("1")
    host.run(2)
    host.gpu.hang()
    assert host.jobs_at_fault() == "1"
    host.driver.heal()
    wait_for(host.daemon.connection.close)


def test_an_xid_long_after_a_gpu_was_lost_has_no_holders(host):
    host.put("1")
    host.run(2)
    host.gpu.fail(GPU_IS_LOST)
    host.run(20)
    host.events.clear()
    host.gpu.log_xid(119)
    assert holder_fields(host.fault()) == {}


@pytest.mark.parametrize(("code", "jobs"), [(31, "2"), (94, "2"), (95, "1,2")])
def test_an_xid_stays_in_its_mig_instance_unless_the_board_is_faulty(host, code, jobs):
    host.gpu.set_mig([{}, {}])
    host.put("1", "2", sliced=True)
    host.run(2)
    host.gpu.xid(code, instance=1)
    assert host.jobs_at_fault() == jobs


def test_a_named_process_tells_the_mig_instance(host):
    host.gpu.set_mig([{}, {}])
    host.put("1", "2", sliced=True)
    host.run(2)
    host.xid(31, "2")
    assert host.jobs_at_fault() == "2"


def test_a_job_that_was_only_given_the_gpu_is_a_holder(host, tmp_path):
    (tmp_path / "0").write_text("7\n")
    host.start(job_mapping_dir=str(tmp_path))
    host.run(2)
    host.xid(48)
    assert host.jobs_at_fault() == "7"


def test_an_xid_from_the_backlog_has_no_holders(host):
    host.put("1")
    host.xid(31, "1")
    assert holder_fields(host.fault()) == {}


def test_no_owners_stores_no_holders(host):
    host.start(no_owners=True)
    host.put("1")
    host.run(2)
    host.xid(31, "1")
    assert holder_fields(host.fault()) == {}


def test_a_flood_of_xids_lists_the_processes_once(host, driver):
    host.put("1")
    host.run(2)
    calls = driver.calls("nvmlDeviceGetComputeRunningProcesses")
    host.gpu.xid(31, channels=50)
    host.run(1)
    assert driver.calls("nvmlDeviceGetComputeRunningProcesses") == calls + 1


def three_jobs(host, fault, seconds):
    """Job 2 follows job 1 at once, meets the fault, and is followed by job 3 after `seconds`."""
    host.put("1")
    host.run(21)
    host.put("2")
    fault()
    host.run(seconds)
    host.put("3")
    host.run(20)
    host.put()
    host.run(15)


@pytest.mark.parametrize("seconds", [1, 20])
def test_only_the_job_that_raised_an_xid_in_its_first_second_is_blamed(host, store, seconds):
    three_jobs(host, lambda: host.xid(31), seconds)
    assert host.blamed(store) == {"2"}


def test_a_runs_copy_of_a_fault_blames_no_other_job(host, tmp_path):
    three_jobs(host, lambda: host.xid(31), 1)
    (fault,) = [point for point in host.stored if point.tag("kind") == "xid"]
    fields = {name: v for name, v in fault.fields.items() if name not in holder_fields(fault)}
    host.stored.append(fault._replace(fields=fields, time_ns=fault.time_ns - SECOND))
    assert host.blamed(Store(tmp_path)) == {"2"}


@pytest.mark.parametrize("interval", [1, 60])
def test_a_job_that_has_died_of_an_xid_is_blamed_and_not_the_next(host, tmp_path, interval):
    host.start(polling_interval=interval)
    host.put("1")
    host.run(90)
    host.xid(31, "1")
    host.kill("1")
    host.put("2")
    host.run(2 * interval + 10)
    assert host.blamed(Store(tmp_path)) == {"1"}


def test_a_job_is_blamed_for_a_gpu_that_it_has_only_just_taken(host, driver, tmp_path):
    driver.install("h100", "h100")
    first, host.gpu = driver.gpus
    first.set_processes([Process(host.pid("1"))])
    host.run(21)
    host.xid(31, "1")
    host.run(10)
    assert host.blamed(Store(tmp_path)) == {"1"}


@pytest.mark.parametrize("seconds_before", [1, 20])
def test_a_program_that_cannot_be_looked_up_is_blamed(host, tmp_path, seconds_before):
    host.run(1)
    host.gpu.set_processes([Process(UNUSED_PID)])
    host.gpu.memory_used += 2**20
    host.run(seconds_before)
    host.xid(31)
    host.run(20)
    assert len(host.blamed(Store(tmp_path))) == 1
