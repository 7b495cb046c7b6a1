"""Finds a pod's names in the names of the kubelet's log files, without asking an API."""

import os
import time
from collections.abc import Mapping

from gpumon.config.shared import system_path
from gpumon.model.catalogue import POD_TAGS
from gpumon.model.points import Tags, make_tags

RELIST_SECONDS = 2.0


class PodNames:
    def __init__(self) -> None:
        self._names: dict[str, Tags] = {}  # by a container's short ID, and by a pod's UID
        self._listed_at = -float("inf")

    def tags_of(self, owner: Mapping[str, str]) -> Tags:
        """Returns the names of the owner's pod as tags, or no tags while they are unknown.

        The kubelet creates a container's log link only after the container has started.
        """
        container = owner.get("container", "")
        if container not in self._names and time.monotonic() - self._listed_at > RELIST_SECONDS:
            self._listed_at, self._names = time.monotonic(), _by_pod() | _by_container()
        return self._names.get(container) or self._names.get(owner["pod"], ())


def _by_container() -> dict[str, Tags]:
    """Parses POD_NAMESPACE_CONTAINER-ID.log. A name cut at 255 characters has lost its ID."""
    found = {}
    for name in _list("/var/log/containers"):
        names, _, container = name.removesuffix(".log").rpartition("-")
        if len(parts := names.split("_")) == len(POD_TAGS):
            found[container[:12]] = make_tags(dict(zip(POD_TAGS, parts, strict=True)))
    return found


def _by_pod() -> dict[str, Tags]:
    """Parses NAMESPACE_POD_UID/CONTAINER/. The container is known only if the pod has just one."""
    found = {}
    for name in _list("/var/log/pods"):
        if len(parts := name.split("_")) == 3:
            containers = _list(f"/var/log/pods/{name}")
            names = (parts[1], parts[0], containers[0] if len(containers) == 1 else None)
            found[parts[2]] = make_tags(dict(zip(POD_TAGS, names, strict=True)))
    return found


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(system_path(folder))
    except OSError:
        return []
