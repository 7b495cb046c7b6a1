"""gpumon run --free: waits for GPUs that are free and healthy, and claims them."""

import os
import random
import signal
import socket
import sys
from dataclasses import replace

from gpumon.commands.run.child import PASSED_ON
from gpumon.commands.top import this_machine
from gpumon.config.settings import Settings
from gpumon.model.errors import UsageError, log
from gpumon.model.formats import counted
from gpumon.model.states import GpuState, Health
from gpumon.queries.fleet import GpuNow
from gpumon.sources.claims import claim
from gpumon.sources.nvidia.inventory import list_gpus
from gpumon.sources.nvidia.visible import visible_gpus

LOOK_SECONDS = 1.0
_GIVE_UP = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def take_free_gpus(settings: Settings, count: int) -> list[socket.socket]:
    """Sets CUDA_VISIBLE_DEVICES. The claims last until they are closed."""
    # Threads started here may outlive the wait, and must not take the command's signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
    try:
        claims = _wait(replace(settings, polling_interval=LOOK_SECONDS), count)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(claims)
    return list(claims.values())


def _wait(settings: Settings, count: int) -> dict[str, socket.socket]:
    whole = [gpu._replace(partitions=None) for gpu in list_gpus()]  # one in MIG mode is never free
    allowed = {gpu.uuid for gpu in visible_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"), whole)}
    has_said = False
    with this_machine(settings, with_idleness=False) as look:
        while True:
            gpus = [gpu for gpu in look()[0].gpus if gpu.tags.get("uuid", "") in allowed]
            if len(gpus) < count:
                raise UsageError(
                    f"--free {count}: this user has only {counted(len(gpus), 'GPU')} here."
                    " Ask for fewer."
                )
            if claims := _claim_all(gpus, count):
                return claims
            if not has_said and not settings.quiet:
                log.warning("Waiting for %s: free and healthy.", counted(count, "GPU"))
            has_said = True
            # Two callers that each got a part must not meet again.
            if stop := signal.sigtimedwait(_GIVE_UP, random.SystemRandom().uniform(0.2, 0.8)):
                sys.exit(128 + stop.si_signo)


def _claim_all(gpus: list[GpuNow], count: int) -> dict[str, socket.socket]:
    """All or none, or two callers could wait for each other."""
    claims = {}
    for gpu in gpus:
        is_fit = gpu.state is GpuState.FREE and gpu.health is Health.HEALTHY
        if is_fit and (held := claim(gpu.tags["uuid"])):
            claims[gpu.tags["uuid"]] = held
        if len(claims) == count:
            return claims
    for held in claims.values():
        held.close()
    return {}
