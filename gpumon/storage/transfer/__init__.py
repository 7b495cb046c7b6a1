"""Sends a local history to a server, so that its bills and jobs are there and count once."""

from gpumon.storage.transfer.open_jobs import hand_over_open_jobs
from gpumon.storage.transfer.sending import PointsRefused, send_history

__all__ = ["PointsRefused", "hand_over_open_jobs", "send_history"]
