"""A simulated lab server. Its readings follow from the time, so all viewers agree."""

import math
import random
from typing import NamedTuple

from gpumon.model.catalogue import GPU, HOST, PID
from gpumon.model.formats import GIB, MIB
from gpumon.model.periods import HOUR, SECOND
from gpumon.model.points import Fields, Point, Tags, make_tags, valid_fields
from gpumon.model.xids import xid_event
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.demo_jobs import JOBS, UNLISTED, Job
from gpumon.sources.nvidia import throttling

RESERVED = 479 * MIB
IDLE_WATTS, LIMIT_WATTS, TOP_MHZ = 71, 700, 1980  # of an H100
HANG_WATTS = 30  # above those of a GPU that is held and idle
XID_PERIOD = 1200


class DemoHardware(NamedTuple):
    """A model of GPU, and the jobs that run on a host with that model."""

    model: str = "Simulated H100 80GB"
    memory_mib: int = 81_559
    limit_watts: int = LIMIT_WATTS
    jobs: tuple[Job, ...] = JOBS
    hot_gpu: int | None = 3
    xid_gpu: int | None = 4  # where a job has a bug
    seed_seconds: int = 997  # each seed shifts the jobs' times by this much


H100_SERVER = DemoHardware()


class DemoSource:
    def __init__(self, seed: int = 0, gpus: int = 8, hardware: DemoHardware = H100_SERVER) -> None:
        self._seed, self._hardware = seed, hardware
        self._tags = [
            make_tags(
                {
                    "gpu": index,
                    "uuid": f"GPU-00000000-0000-0000-{seed:04x}-{index:012x}",
                    "model": hardware.model,
                }
            )
            for index in range(gpus)
        ]
        self._joules = [0.0] * gpus
        self._throttled_seconds = [0.0] * gpus
        self._last: Tick | None = None
        self.shows_cycles = True  # otherwise a job's load is its mean, and the same for an hour

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def read(self, tick: Tick) -> list[Point]:
        if tick.depth is Depth.EVENTS:
            return []
        last, self._last = self._last or tick, tick
        now = tick.time_ns / SECOND + self._seed * self._hardware.seed_seconds
        elapsed = tick.monotonic - last.monotonic
        noise = random.Random(tick.time_ns // (10**8 if self.shows_cycles else HOUR) + self._seed)
        points: list[Point] = []
        for index, tags in enumerate(self._tags):
            if index == self._hardware.xid_gpu and now % XID_PERIOD < elapsed:
                points.insert(0, xid_event(31, tags)._replace(time_ns=tick.time_ns))
            job = _job_on(self._hardware.jobs, index % 8, now)
            load = min(1.0, self._load(job, now) * noise.uniform(0.96, 1.04))
            values = self._readings(index, job, load, now, elapsed)
            if tick.depth is Depth.FULL:
                values |= _details(job, values, self._throttled_seconds[index])
                values["serial_number"] = f"SIM{self._seed:04d}{index:04d}"
                if values["processes"] and job:
                    points.append(_holding(job, index, tags, load, now, tick))
            elif not tick.reads_energy:
                del values["energy_joules"]
            points.append(Point(GPU, tags, valid_fields(GPU, values), tick.time_ns))
        return [*points, Point(HOST, (), valid_fields(HOST, _host(noise)), tick.time_ns)]

    def _load(self, job: Job | None, now: float) -> float:
        if not job or job.hangs_at(now):
            return 0
        if not self.shows_cycles:
            return job.load * (1 - job.pause_share)
        return job.load if now % job.step_seconds >= job.pause_share * job.step_seconds else 0

    def _readings(
        self, index: int, job: Job | None, load: float, now: float, elapsed: float
    ) -> Fields:
        hardware, memory = self._hardware, self._hardware.memory_mib * MIB
        warmth = job.load * (1 - job.pause_share) if job else 0
        celsius = round(31 + index % 4 + 34 * warmth + 4 * load + 1.5 * math.sin(now / 90 + index))
        is_hot = index == hardware.hot_gpu and load > 0
        celsius += 15 * (index == hardware.hot_gpu)
        spins = bool(job and job.hangs_at(now))
        watts = IDLE_WATTS + 45 * bool(job) + HANG_WATTS * spins + load * (470 if is_hot else 545)
        watts *= hardware.limit_watts / LIMIT_WATTS
        self._joules[index] += watts * elapsed
        self._throttled_seconds[index] += elapsed * is_hot
        used = job.memory_bytes(now) if job else 0
        reasons = throttling.SOFTWARE_THERMAL if is_hot else int(not (load or spins))
        return {
            "up": 1,
            "utilization_percent": 100 if spins else round(100 * load),
            "memory_utilization_percent": round(46 * load),
            "encoder_utilization_percent": 0,
            "decoder_utilization_percent": 0,
            "memory_used_bytes": used,
            "memory_free_bytes": memory - RESERVED - used,
            "memory_reserved_bytes": RESERVED,
            "memory_total_bytes": memory,
            "memory_used_percent": round(100 * used / memory, 3),
            "temperature_celsius": celsius,
            "memory_temperature_celsius": celsius + 5,
            "power_watts": round(watts, 3),
            "power_limit_watts": hardware.limit_watts,
            "energy_joules": round(self._joules[index], 3),
            "sm_clock_mhz": 1410 if is_hot else TOP_MHZ if job else 345,
            "memory_clock_mhz": 2619,
            "graphics_active_percent": round(99 * load, 2),
            "sm_active_percent": round(88 * load, 2),
            "sm_occupancy_percent": round(31 * load, 2),
            "tensor_active_percent": round(57 * load * load, 2),
            "fp16_active_percent": round(2.4 * load, 2),
            "fp32_active_percent": round(7.5 * load, 2),
            "fp64_active_percent": 0,
            "memory_bandwidth_percent": round(38 * load, 2),
            "pcie_tx_bytes_per_second": round(2e8 * load),
            "pcie_rx_bytes_per_second": round(1.7e9 * load),
            "nvlink_tx_bytes_per_second": round(4.1e10 * load) * bool(job and job.gpus[1:]),
            "nvlink_rx_bytes_per_second": round(4.1e10 * load) * bool(job and job.gpus[1:]),
            **throttling.throttle_summary(reasons),
        }


def _job_on(jobs: tuple[Job, ...], index: int, now: float) -> Job | None:
    return next((job for job in jobs if index in job.gpus and job.runs_at(now)), None)


def _details(job: Job | None, values: Fields, throttled_seconds: float) -> Fields:
    no_errors = (
        *("ecc_corrected_errors", "ecc_uncorrected_errors", "xid_errors", "recovery_action"),
        *("remapped_corrected_rows", "remapped_uncorrected_rows", "remap_pending", "remap_failed"),
        *("pcie_replays", "nvlink_crc_errors", "nvlink_replay_errors", "nvlink_recovery_errors"),
    )
    return dict.fromkeys(no_errors, 0) | {
        "processes": int(bool(job and job.kind != UNLISTED)),
        "pstate": 0,
        "graphics_clock_mhz": values["sm_clock_mhz"],
        "sm_clock_max_mhz": TOP_MHZ,
        "memory_clock_max_mhz": 2619,
        "thermal_headroom_celsius": 87 - values["temperature_celsius"],
        "throttle_thermal_seconds": round(throttled_seconds, 3),
        "throttle_power_cap_seconds": 0,
        "pcie_link_generation": 5,
        "pcie_link_max_generation": 5,
        "pcie_link_lanes": 16,
        "pcie_link_max_lanes": 16,
        "nvlink_links": 18,
        "nvlink_active_links": 18,
        "driver_version": "simulated",
        **throttling.throttle_details(values["throttle_reasons"]),
    }


def _holding(job: Job, index: int, tags: Tags, load: float, now: float, tick: Tick) -> Point:
    turn, mean_load = job.turn(now), job.load * (1 - job.pause_share)
    started = round(tick.time_ns / SECOND - now + job.start(turn))
    values = job.facts(turn, started) | {
        "pid": 5_000_000 + turn % 900 * 1000 + job.number * 10 + index,  # above any real PID
        "memory_used_bytes": job.memory_bytes(now),
        "utilization_percent": 100 if job.hangs_at(now) else round(50 * (load + mean_load)),
        "cpu_percent": 780 if job.pause_share > 0.5 and job.load else round(140 * mean_load, 1),
        "cpu_load_percent": 99 if job.pause_share > 0.5 and job.load else None,
        "host_memory_bytes": 9 * GIB,
        "held_since_seconds": started,
    }
    return Point(PID, tags + job.owner(turn), valid_fields(PID, values), tick.time_ns)


def _host(noise: random.Random) -> Fields:
    cpu = round(noise.uniform(20, 24), 1)
    return {
        "cpu_percent": cpu,
        "memory_used_bytes": 212 * GIB,
        "memory_total_bytes": 1024 * GIB,
        "memory_used_percent": 20.7,
        "swap_used_bytes": 0,
        "load_1m": round(cpu * 0.64, 2),
        "load_5m": 14.2,
        "load_15m": 14.0,
    }
