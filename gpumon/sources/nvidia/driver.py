"""The Driver protocol, implemented with NVML."""

from gpumon.sources.driver import DriverError, GpuReader, NoDriver, Session
from gpumon.sources.nvidia.errors import code_of, typed_error
from gpumon.sources.nvidia.gpu_reader import NvidiaGpu
from gpumon.sources.nvidia.session import NvmlSession


class NvidiaDriver:
    def connect(self) -> tuple[Session, list[GpuReader]]:
        session = NvmlSession()
        try:
            return session, [NvidiaGpu(session, index) for index in range(session.count())]
        except DriverError as error:
            session.close()
            message = f"The NVIDIA driver cannot count its GPUs: {error}. Try nvidia-smi."
            raise typed_error(code_of(error), message) from None

    def error_code(self, error: Exception) -> int:
        return code_of(error)


def has_gpu() -> bool:
    """Tells `make start` and `make run` whether there is a GPU. A broken GPU also counts."""
    try:
        NvmlSession().close()
    except DriverError as error:
        return not isinstance(error, NoDriver)
    return True
