"""Gives a scheduler's job ID the one form in which gpumon stores it."""

import re

_WITH_SERVER = re.compile(r"^([0-9\[\]]+)\..*")


def short_job_id(job_id: str) -> str:
    """Removes the server's name that PBS adds: `12[3].head` becomes `12[3]`. Other IDs stay."""
    return _WITH_SERVER.sub(r"\1", job_id)
