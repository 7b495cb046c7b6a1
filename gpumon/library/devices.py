"""Device and CudaDevice, which identify a GPU by its NVML index or its CUDA ordinal."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

from gpumon.library.matching import device_fields
from gpumon.library.snapshots import (
    READINGS,
    NamedValues,
    current_points,
    device_readings,
    raise_unsupported,
)
from gpumon.model.errors import Failure, UsageError, WarnOnce, cause_of, log
from gpumon.model.points import Point
from gpumon.sources.nvidia.inventory import ListedGpu, list_gpus
from gpumon.sources.nvidia.visible import UNCERTAIN_ORDER, is_order_uncertain, visible_gpus

LISTING_SECONDS = 8.0  # a driver that hangs must not hold the program up for longer

_D = TypeVar("_D", bound="Device")
_no_driver, _uncertain_order = WarnOnce(), WarnOnce()


def device_count() -> int:
    """Returns the number of GPUs, or 0 without a driver. CUDA_VISIBLE_DEVICES is ignored.

    Example:
        print(gpumon.device_count())
    """
    return len(_boards_or_warn())


def device_name() -> str | None:
    """Returns the model of the first GPU, or None if there is no GPU.

    Example:
        print(gpumon.device_name())
    """
    return next((gpu.name for gpu in _boards_or_warn() if gpu.uuid), None)


def _boards_or_warn() -> list[ListedGpu]:
    try:
        boards = list_gpus(LISTING_SECONDS)
    except Failure as error:
        _no_driver.begin(str(error), cause_of(error))
        return []
    _no_driver.end("The NVIDIA driver answers again.")
    return boards


def _boards() -> list[ListedGpu]:
    try:
        return list_gpus(LISTING_SECONDS)
    except Failure as error:
        log.debug("%s", error)  # the sampler warns when it starts to watch the devices
        return []


class _DeviceType(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise_unsupported(cls.__name__, name)


class Device(metaclass=_DeviceType):
    """A GPU for a collector to watch, with nvitop's common readings as methods.

    Each reading waits for the driver, so do not call these methods in a training step.

    Args:
        index: Its NVML index or UUID; for a MIG device, (GPU, slot).

    Example:
        print(gpumon.Device(0).gpu_utilization())
    """

    cuda: ClassVar[type["CudaDevice"]]
    cuda_index: int | None = None
    _gpu: ListedGpu

    def __init__(self, index: int | tuple[int, int] | str) -> None:
        vars(self).update(vars(self.from_indices([index])[0]))

    @classmethod
    def all(cls: type[_D]) -> list[_D]:
        return cls._devices_among(_boards())

    @classmethod
    def count(cls) -> int:
        return len(cls._devices_among(_boards_or_warn()))

    @classmethod
    def is_available(cls) -> bool:
        return bool(cls.all())

    @classmethod
    def from_indices(
        cls: type[_D], indices: int | Iterable[int | tuple[int, int] | str] | None = None
    ) -> list[_D]:
        boards = _boards()
        devices = cls._devices_among(boards)
        if indices is None:
            return devices
        by_key = {
            name: device
            for device in cls._with_mig_devices(devices)
            for name in device._lookup_keys()
        }
        chosen = []
        if isinstance(indices, str) or not isinstance(indices, Iterable):
            indices = [indices]
        for index in indices:
            if index in by_key:
                chosen.append(by_key[index])
            elif not boards and isinstance(index, int) and index >= 0:
                # Without a driver, any index is accepted, and its readings are NaN.
                chosen.append(cls._from_listed(ListedGpu(index, ""), index))
            else:
                choices = ", ".join(str(device._lookup_keys()[0]) for device in devices) or "none"
                raise UsageError(f"There is no {cls.__name__} {index!r}. There are: {choices}.")
        return chosen

    @property
    def index(self) -> int | tuple[int, int]:
        gpu = self._gpu
        return (gpu.index, gpu.mig.slot) if gpu.mig else gpu.index

    @property
    def physical_index(self) -> int:
        return self._gpu.index

    def uuid(self) -> str:
        return (self._gpu.mig or self._gpu).uuid

    def name(self) -> str:
        return self._gpu.name

    def mig_devices(self) -> list["Device"]:
        partitions = () if self._gpu.mig else self._gpu.partitions or ()
        return [Device._from_listed(self._gpu._replace(mig=mig), 0) for mig in partitions]

    def as_snapshot(self) -> NamedValues:
        """Returns an object with the device's names and all its readings as attributes."""
        return self._snapshot(current_points())

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name not in READINGS:
            raise_unsupported(type(self).__name__, name)
        return lambda: getattr(self.as_snapshot(), name)

    def _snapshot(self, points: Sequence[Point]) -> NamedValues:
        names = {name: getattr(self, name) for name in ("index", "physical_index", "cuda_index")}
        readings = device_readings(device_fields(self._gpu, points))
        return NamedValues(real=self, name=self.name(), uuid=self.uuid(), **names, **readings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.index == other.index

    def __hash__(self) -> int:
        return hash(self.index)

    def __repr__(self) -> str:
        ordinal = "" if self.cuda_index is None else f"cuda_index={self.cuda_index}, "
        return f"{type(self).__name__}({ordinal}index={self.index}, name={self.name()!r})"

    def _lookup_keys(self) -> tuple[object, ...]:
        """Returns the index and the UUID by which `from_indices` finds this device."""
        return self.index if self.cuda_index is None else self.cuda_index, self.uuid()

    @classmethod
    def _from_listed(cls: type[_D], gpu: ListedGpu, position: int) -> _D:
        device = object.__new__(cls)
        device._gpu = gpu
        if isinstance(device, CudaDevice):
            device.cuda_index = position
        return device

    @classmethod
    def _devices_among(cls: type[_D], boards: Sequence[ListedGpu]) -> list[_D]:
        gpus = _visible_to_cuda(boards) if issubclass(cls, CudaDevice) else boards
        return [cls._from_listed(gpu, position) for position, gpu in enumerate(gpus)]

    @classmethod
    def _with_mig_devices(cls: type[_D], devices: list[_D]) -> list[_D]:
        slices = [mig._gpu for device in devices for mig in device.mig_devices()]
        return devices + [cls._from_listed(gpu, 0) for gpu in slices]


class CudaDevice(Device):
    """A `Device` that is numbered as CUDA numbers it, following CUDA_VISIBLE_DEVICES.

    Args:
        index: Its CUDA ordinal, or its UUID.

    Example:
        collector = gpumon.ResourceMetricCollector(gpumon.CudaDevice.all())
    """


Device.cuda = CudaDevice


def _visible_to_cuda(boards: Sequence[ListedGpu]) -> list[ListedGpu]:
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    if is_order_uncertain(value, boards):
        if numbered := _as_torch_numbers(boards):
            return numbered
        _uncertain_order.begin(UNCERTAIN_ORDER)
    return visible_gpus(value, boards)


def _as_torch_numbers(boards: Sequence[ListedGpu]) -> list[ListedGpu]:
    """Asks only a PyTorch that has started CUDA, because starting it would break a later fork."""
    cuda = sys.modules.get("torch.cuda")
    if not (cuda and cuda.is_initialized()):
        return []
    # An older PyTorch gives no UUID.
    devices = map(cuda.get_device_properties, range(cuda.device_count()))
    uuids = [f"GPU-{getattr(device, 'uuid', 'unknown')}" for device in devices]
    found = visible_gpus(",".join(uuids), boards)
    return found if len(found) == len(uuids) else []
