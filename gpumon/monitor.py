"""Mean readings of every GPU: a replacement for gpumonitor's GPUStatMonitor."""

from gpumon.library.monitor import GPUStatMonitor

__all__ = ["GPUStatMonitor"]
