"""dcgm-exporter's default metrics, with its names, units, types and labels."""

from collections.abc import Iterator, Mapping, Sequence

from gpumon.model.catalogue import CATALOGUE, GPU, MIG, PROCESS
from gpumon.model.formats import MIB, mig_profile
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.xids import look_up
from gpumon.outputs.prometheus.families import MetricType, Sample

# By dcgm-exporter's name: gpumon's field, and the divisor that gives dcgm-exporter's unit.
GAUGES = {
    "DEV_SM_CLOCK": ("sm_clock_mhz", 1),
    "DEV_MEM_CLOCK": ("memory_clock_mhz", 1),
    "DEV_GPU_TEMP": ("temperature_celsius", 1),
    "DEV_MEMORY_TEMP": ("memory_temperature_celsius", 1),
    "DEV_POWER_USAGE": ("power_watts", 1),
    "DEV_GPU_UTIL": ("utilization_percent", 1),
    "DEV_MEM_COPY_UTIL": ("memory_utilization_percent", 1),
    "DEV_ENC_UTIL": ("encoder_utilization_percent", 1),
    "DEV_DEC_UTIL": ("decoder_utilization_percent", 1),
    "DEV_FB_FREE": ("memory_free_bytes", MIB),
    "DEV_FB_USED": ("memory_used_bytes", MIB),
    "DEV_FB_RESERVED": ("memory_reserved_bytes", MIB),
    "DEV_ROW_REMAP_FAILURE": ("remap_failed", 1),
    "PROF_GR_ENGINE_ACTIVE": ("graphics_active_percent", 100),
    "PROF_PIPE_TENSOR_ACTIVE": ("tensor_active_percent", 100),
    "PROF_DRAM_ACTIVE": ("memory_bandwidth_percent", 100),
    "PROF_PCIE_TX_BYTES": ("pcie_tx_bytes_per_second", 1),
    "PROF_PCIE_RX_BYTES": ("pcie_rx_bytes_per_second", 1),
}
COUNTERS = {
    "DEV_TOTAL_ENERGY_CONSUMPTION": ("energy_joules", 0.001),
    "DEV_PCIE_REPLAY_COUNTER": ("pcie_replays", 1),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": ("remapped_uncorrected_rows", 1),
    "DEV_CORRECTABLE_REMAPPED_ROWS": ("remapped_corrected_rows", 1),
}
_OWNER_LABELS = {
    "pod": "pod_name",
    "namespace": "pod_namespace",
    "container": "container_name",
    "hpc_job": "job_id",
}


def dcgm_samples(
    points: Sequence[Point], last_xids: Mapping[Tags, int], host: str
) -> Iterator[Sample]:
    """Yields each value once, even for a shared GPU, because dashboards add the series up."""
    holders, instances = by_gpu(points, PROCESS), by_gpu(points, MIG)
    for gpu in (point for point in points if point.measurement == GPU and point.tag("uuid")):
        gpu_holders, gpu_instances = holders[gpu_id(gpu.tags)], instances[gpu_id(gpu.tags)]
        board = _board_labels(gpu, host)
        labels = board | _owner_labels(gpu_holders)
        instance_fields = {name for instance in gpu_instances for name in instance.fields}
        yield from _readings(
            {n: v for n, v in gpu.fields.items() if n not in instance_fields}, labels
        )
        if (code := last_xids.get(gpu.tags, 0 if "xid_errors" in gpu.fields else None)) is not None:
            error = {
                "err_code": str(code),
                "err_msg": look_up(code).meaning if code else "No Error",
            }
            yield Sample("DCGM_FI_DEV_XID_ERRORS", "gauge", "The last Xid", labels | error, code)
        for instance in gpu_instances:
            number = instance.tag("mig_instance") or ""
            instance_holders = [
                h for h in gpu_holders if number in h.fields.get("mig_instances", "").split(",")
            ]
            profile = mig_profile(instance.fields.get("mig_name", ""))
            place = {"GPU_I_ID": number, "GPU_I_PROFILE": profile}
            yield from _readings(instance.fields, board | place | _owner_labels(instance_holders))


def _readings(fields: Fields, labels: Mapping[str, str]) -> Iterator[Sample]:
    tables: dict[MetricType, Mapping[str, tuple[str, float]]]
    tables = {"gauge": GAUGES, "counter": COUNTERS}
    for kind, table in tables.items():
        for name, (field, divisor) in table.items():
            if field in fields:
                value = (
                    fields[field] // divisor
                    if divisor == MIB
                    else round(fields[field] / divisor, 6)
                )
                text = f"{CATALOGUE[GPU][field].help}. As {field}, in dcgm-exporter's unit"
                yield Sample(f"DCGM_FI_{name}", kind, text, labels, value)


def _board_labels(gpu: Point, host: str) -> dict[str, str]:
    tags = dict(gpu.tags)
    labels = {"gpu": tags["gpu"], "UUID": tags["uuid"], "device": f"nvidia{tags['gpu']}"}
    # Earlier releases of dcgm-exporter write `Hostname`, and later ones `hostname`.
    labels |= {"modelName": tags.get("model", ""), "Hostname": host, "hostname": host}
    names = {"pci_bus_id": "pci_bus_id", "DCGM_FI_DRIVER_VERSION": "driver_version"}
    return labels | {label: gpu.fields[name] for label, name in names.items() if name in gpu.fields}


def _owner_labels(holders: Sequence[Point]) -> dict[str, str]:
    names = {
        label: sorted({name for holder in holders if (name := holder.tag(tag))})
        for label, tag in _OWNER_LABELS.items()
    }
    return {label: ",".join(names[label]) for label in names if names[label]}
