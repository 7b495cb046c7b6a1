import re

import pytest

from gpumon.jobs.endings import Ending
from gpumon.jobs.verdict import JobContext, judge
from gpumon.model.events import EventKind, event
from gpumon.model.gpus import gpu_of
from gpumon.model.periods import local_time
from gpumon.model.xids import xid_event
from tests.traces import GIB, RESTING, noisy, steady, tags

SEEDS = range(8)
# As a real H200 reads in a bf16 matmul loop.
MATMUL = {"utilization_percent": 99, "sm_active_percent": 95, "tensor_active_percent": 92}
MATMUL |= {"power_watts": 692, "throttle_power_cap": 1, "sm_clock_mhz": 1470}
NO_PROFILING = {"sm_active_percent": None, "tensor_active_percent": None}
CAPPED = {"throttle_power_cap": 1, "power_limit_watts": 300, "sm_clock_mhz": 900}
HOT = {"throttle_thermal": 1, "throttle_hardware_slowdown": 1, "temperature_celsius": 90}
WAITING = {"utilization_percent": 30, "sm_active_percent": 22}
OFFLOADING = {"utilization_percent": 16, "cpu": 40, "pcie_rx_bytes_per_second": 9e9}
SPINNING = {"utilization_percent": 100, "memory_utilization_percent": 0, "power_watts": 120}
SPINNING |= {"sm_active_percent": 12, "tensor_active_percent": 0}
IN_NCCL = {"utilization_percent": 99, "sm_active_percent": 25}


def in_bursts(rng):
    return {"utilization_percent": rng.choice([0, 0, 10, 95])}


def found(verdict):
    return {finding.kind: tuple(gpu.index for gpu in finding.gpus) for finding in verdict.findings}


def numbers(text):
    """Returns the numbers in a sentence, so that a test need not depend on its words."""
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]


def ended(trace, *ending, command="python train.py"):
    return judge(trace, context=JobContext(Ending(*ending), command))


HEALTHY_RUNS = {
    "training": [{}],
    "a matmul loop at the power limit": [MATMUL],
    "four ranks": [{}, {"utilization_percent": 85}, {"sm_clock_mhz": 1750}, {}],
    "middling utilization": [{"utilization_percent": 80}],
    "a display server": [{"other": ("gdm", 0.4, 2)}],
    "our own notebook": [{"other": ("vision", 20, 0)}],
    "memory taken up front": [{"memory_used_bytes": 73 * GIB}],
    "memory-bound decoding": [{"sm_active_percent": 45, "tensor_active_percent": 3}],
    "a server's reservation": [{"memory_used_bytes": 77 * GIB}],
    "a cap that costs 2 %": [CAPPED | {"sm_clock_mhz": 1225}],
    "no profiling": [NO_PROFILING],
}
FAULTY_RUNS = {
    "evenly starved": ([WAITING], {"starved": (0,)}),
    "all ranks starved": ([WAITING, WAITING], {"starved": (0, 1)}),
    "idle": ([RESTING], {"idle": (0,)}),
    "a spare GPU": ([{}, RESTING, {}], {"idle": (1,)}),
    "capped": ([CAPPED], {"power_capped": (0,)}),
    "hot": ([HOT], {"thermal": (0,)}),
    "braked": ([{"throttle_hardware_slowdown": 1}], {"hardware_slowdown": (0,)}),
    "another's memory": ([{}, {"other": ("student", 20, 0)}], {"shared": (1,)}),
    "another's kernels": ([WAITING | {"other": ("student", 1, 25)}], {"shared": (0,)}),
    "a late rank": ([{"cpu": 30}, WAITING, {}], {"straggler": (1,)}),
    "a slow clock": ([{}, {}, {"sm_clock_mhz": 1200}], {"straggler": (2,)}),
    "a rank with more work": ([IN_NCCL, {}, IN_NCCL], {"straggler": (1,)}),
    "small kernels": ([{"sm_active_percent": 8, "tensor_active_percent": 0}], {"few_sms": (0,)}),
    "fp32": ([{"tensor_active_percent": 0}], {"no_tensor_cores": (0,)}),
    "waiting for a disk": ([WAITING | {"cpu": 20}], {"waiting": (0,)}),
    "CPU offload": ([OFFLOADING] * 8, {"waiting": tuple(range(8))}),
    "a slow stage": (
        [{"utilization_percent": 25 + 60 * (n > 5), "cpu": 20} for n in range(8)],
        {"straggler": (6, 7)},
    ),
    "a slow half": ([{"cpu": 20}, {}, WAITING, WAITING], {"straggler": (0, 1)}),
}


@pytest.mark.parametrize("name", HEALTHY_RUNS)
def test_a_healthy_run_raises_no_alarm(name):
    verdicts = [judge(noisy(seed, *HEALTHY_RUNS[name])) for seed in SEEDS]
    assert [verdict.outcome for verdict in verdicts] == ["nothing_found"] * len(SEEDS)


@pytest.mark.parametrize("name", FAULTY_RUNS)
def test_a_fault_is_found_and_nothing_else(name):
    gpus, expected = FAULTY_RUNS[name]
    assert [found(judge(noisy(seed, *gpus))) for seed in SEEDS] == [expected] * len(SEEDS)


def test_starving_in_bursts_is_found():
    assert [judge(noisy(seed, in_bursts)).codes for seed in SEEDS] == [["starved"]] * len(SEEDS)


def test_evidence_has_the_measured_numbers():
    def evidence(*gpus):
        return judge(steady(*gpus)).findings[0].evidence

    assert numbers(evidence(WAITING)) == [70, 100, 1]
    assert numbers(evidence(CAPPED)) == [300, 100, 900, 1980]
    assert numbers(evidence(HOT)) == [100, 1900, 1980, 90]
    assert numbers(evidence({"other": ("student", 20, 0)})) == [100, 20, 0]
    assert "student (python)" in evidence({"other": ("student", 20, 0)})
    assert numbers(evidence(RESTING)) == [100, 1, 0, 40, 1]
    assert numbers(evidence({}, {"sm_clock_mhz": 1200})) == [1, 1200, 0, 1900]


@pytest.mark.parametrize(
    ("watts", "flag", "code"),
    [(699, None, "power_capped"), (600, None, "nothing_found"), (699, 0, "nothing_found")],
)
def test_without_the_flag_a_cap_is_told_by_the_power(watts, flag, code):
    gpu = {"power_watts": watts, "throttle_power_cap": flag, "sm_clock_mhz": 800}
    assert judge(steady(gpu)).codes == [code]


def test_a_short_run_says_so_but_throttling_is_reported():
    for gpu in ({}, WAITING, RESTING):
        assert judge(steady(gpu, seconds=15)).outcome == "too_short"
    assert judge(steady(HOT, seconds=1)).codes == ["thermal"]
    assert judge(steady(CAPPED, seconds=1)).codes == ["power_capped"]


def test_a_long_compilation_before_short_training_is_not_starvation():
    trace = steady(lambda t: {"utilization_percent": 5} if t < 100 else {}, seconds=125)
    assert judge(trace).outcome == "nothing_found"


def test_a_stall_is_idle_but_a_checkpoint_or_a_slow_start_is_not():
    def resting(start, end):
        return judge(steady(lambda t: RESTING if start < t <= end else {}, seconds=2400))

    [stall] = resting(1500, 2400).findings
    assert stall.kind == "idle"
    assert numbers(stall.evidence) == [15, 0, 25, 0]  # its length and its start, in min and s
    assert resting(1000, 1400).outcome == "nothing_found"
    assert resting(0, 900).outcome == "nothing_found"


def test_what_is_too_slight_for_a_finding_is_a_note():
    def notes(gpu):
        verdict = judge(steady(gpu, seconds=200))
        assert not verdict.findings
        return " ".join(verdict.notes)

    assert notes({}) == ""
    assert notes(lambda t: RESTING | HOT if t < 20 else {}) == ""
    # The first number is the GPU's index.
    assert numbers(notes(lambda t: HOT if t == 50 else {})) == [0, 1]
    assert numbers(notes(MATMUL)) == [0, 700, 100, 1470, 1980]
    assert numbers(notes({"utilization_percent": 55})) == [0, 55]
    assert numbers(notes({"memory_used_bytes": 77 * GIB})) == [0, 96]
    assert numbers(notes(lambda t: RESTING if t > 50 else {})) == [0, 2, 30]
    assert "Another process of yours" in notes({"other": ("vision", 20, 0)})
    assert "did not report SM activity or tensor activity" in notes(NO_PROFILING)


def test_without_utilization_nothing_is_claimed():
    verdict = judge(steady({"utilization_percent": None}))
    assert verdict.outcome == "not_judged"
    assert "did not report utilization" in verdict.notes[0]


def test_a_spike_of_memory_counts_only_if_the_command_failed():
    trace = steady(lambda t: {"memory_used_bytes": 79 * GIB} if t == 60 else {})
    assert judge(trace).outcome == "nothing_found"
    assert found(ended(trace, 1)) == {"out_of_memory": (0,)}
    earlier = steady(lambda t: {"memory_used_bytes": 79 * GIB} if t == 20 else {})
    assert found(ended(earlier, 1)) == {"memory_limit": (0,)}


def test_faults_of_the_jobs_gpus_are_reported_once_with_their_time():
    trace = steady({}, {"pid": None}, seconds=2)
    xids = [xid_event(31, tags(0)) for _ in range(1000)]
    lost = event(EventKind.GPU_LOST, "GPU 0 is lost.", (*tags(0)[:1],), 15)
    trace.add_events([*xids, xid_event(79, tags(1)), lost])
    xid, loss = judge(trace).findings
    assert (xid.kind, xid.time_ns) == ("xid", xids[0].time_ns)
    assert local_time(xids[0].time_ns) in xid.evidence
    assert numbers(xid.evidence)[-2:] == [31, 1000]
    assert (loss.kind, loss.gpus, loss.time_ns) == ("gpu_lost", (gpu_of(lost.tags),), lost.time_ns)


def test_a_job_that_died_unseen_gets_the_faults_of_its_visible_gpus():
    trace = steady({"pid": None}, {"pid": None}, seconds=1)
    assert judge(trace).outcome == "no_gpu"
    trace.add_events([xid_event(31, tags(0)), xid_event(79, tags(1))])
    assert found(judge(trace, visible={gpu_of(tags(1))})) == {"xid": (1,)}


@pytest.mark.parametrize(
    "hidden", [{"pid": None, "processes": None}, {"pid": 9, "user": "unknown"}]
)
def test_without_attribution_the_visible_gpus_stand_in(hidden):
    def taken(second):
        return hidden | WAITING | ({"memory_used_bytes": GIB} if second < 3 else {})

    trace = steady(taken, hidden | RESTING, taken, sees_host=False)
    verdict = judge(trace, visible={gpu_of(tags(0)), gpu_of(tags(1))})
    assert found(verdict) == {"starved": (0,)}
    assert "does not say which processes" in verdict.notes[0]
    # Someone holds GPU 1, but nothing says that it is the job.
    assert judge(trace, visible={gpu_of(tags(1))}).outcome == "not_judged"
    assert judge(trace, visible=set()).outcome == "no_gpu"


def test_on_the_host_an_unknown_process_is_not_the_job():
    assert judge(steady({"pid": 9, "user": "unknown"})).outcome == "no_gpu"


def test_a_harmless_xid_in_another_mig_instance_is_not_the_jobs():
    trace = steady({})
    trace.gpus()[0].mig_instance = 7
    trace.add_events([xid_event(31, tags(0), 8), xid_event(94, tags(0), 8)])
    assert found(judge(trace)) == {}
    own, fatal = xid_event(31, tags(0), 7), xid_event(95, tags(0), 8)
    trace.add_events([own, fatal])
    assert [finding.time_ns for finding in judge(trace).findings] == [own.time_ns, fatal.time_ns]


ECC_AND_HEAT = "Xid 48, double-bit ECC error: reset the GPU; thermal throttling: check the cooling"


@pytest.mark.parametrize(
    "health",
    [
        {"health_reason": "any words at all", "health_codes": "xid 48,heat"},
        {"health_reason": ECC_AND_HEAT},  # as release 0.2 stored it
    ],
)
def test_a_faulty_gpu_is_a_finding_unless_other_findings_cover_all_its_problems(health):
    faulty = health | {"health": 2, "throttle_thermal": 1}
    trace = steady(faulty, {}, faulty | {"pid": 0})
    verdict = judge(trace)
    assert found(verdict) == {"faulty_gpu": (0,), "thermal": (0,)}
    assert health["health_reason"] in verdict.findings[0].evidence
    trace.add_events([xid_event(31, tags(0)), xid_event(48, tags(1))])
    assert "faulty_gpu" in found(judge(trace))
    trace.add_events([xid_event(48, tags(0))])
    assert judge(trace).codes == ["xid", "thermal"]


@pytest.mark.parametrize(("codes", "notes"), [("nvlink_down", 1), ("slowdown", 0), ("heat", 1)])
def test_a_degraded_gpu_gets_a_note_unless_a_finding_covers_its_problem(codes, notes):
    health = {"health": 1, "health_reason": "the reason", "health_codes": codes}
    verdict = judge(steady(health | {"throttle_hardware_slowdown": 1}))
    assert verdict.codes == ["hardware_slowdown"]
    assert sum("the reason" in note for note in verdict.notes) == notes


def test_faults_of_both_kinds_are_listed_by_their_time():
    trace = steady({}, seconds=2)
    lost = event(EventKind.GPU_LOST, "GPU 0 is lost.", tags(0), 15)
    faults = [xid_event(31, tags(0)), lost, xid_event(79, tags(0))]
    trace.add_events([fault._replace(time_ns=n) for n, fault in enumerate(faults, 1)])
    assert [finding.kind for finding in judge(trace).findings] == ["xid", "gpu_lost", "xid"]
