"""Implements ResourceMetricCollector and collect_in_background."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

from gpumon.library.devices import Device
from gpumon.library.feed import Feed, positive_seconds
from gpumon.library.keys import Keys
from gpumon.library.matching import processes_on
from gpumon.library.snapshots import Snapshots, current_points, process_snapshot, raise_unsupported
from gpumon.library.window import Window
from gpumon.model.errors import UsageError

_OnCollect = Callable[[dict[str, float]], object]
_Hook = Callable[["ResourceMetricCollector"], object]


class _Scope(NamedTuple):
    thread: threading.Thread
    tag: str
    prefix: str
    window: Window


class ResourceMetricCollector:
    """Collects the mean, minimum, maximum and last readings, and the energy, of named scopes.

    Sampling runs in the background, so neither a scope nor `collect()` waits for the driver.

    Args:
        devices: The GPUs to watch, such as `CudaDevice.all()`. Default: all.
        root_pids: Watch the GPU processes that are, or descend from, these. Default: this PID.
        interval: Seconds between samples.

    Example:
        collector = gpumon.ResourceMetricCollector()
        with collector("train"):
            train()
            print(collector.collect()["train/gpu:0/gpu_utilization (%)/mean"])
    """

    def __init__(
        self,
        devices: Iterable[Device] | None = None,
        *,
        root_pids: Iterable[int] | None = None,
        interval: float = 1.0,
    ) -> None:
        self.interval = positive_seconds("interval", interval)
        self.root_pids = {os.getpid()} if root_pids is None else set(_checked_list(int, root_pids))
        self.devices = Device.all() if devices is None else _checked_list(Device, devices)
        self._keys = Keys(self.devices, self.root_pids)
        self._feed = Feed(self.interval, self._keys.values)
        self._scopes: list[_Scope] = []  # of all threads, oldest first
        weakref.finalize(self, self._feed.abandon)

    def activate(self, tag: str) -> "ResourceMetricCollector":
        """Opens a scope inside this thread's innermost scope."""
        self._open(tag)
        return self

    def deactivate(self, tag: str | None = None) -> "ResourceMetricCollector":
        """Closes a scope and the scopes inside it. The default is this thread's innermost."""
        with self._feed.lock:
            self._close(self._own_scopes()[-1:] if tag is None else self._scopes_from_tag(tag))
        return self

    @contextmanager
    def context(self, tag: str) -> Iterator["ResourceMetricCollector"]:
        """Opens a scope for a `with` block. `collector(tag)` does the same."""
        scope = self._open(tag)
        try:
            yield self
        finally:
            with self._feed.lock:
                if scope in self._scopes:
                    self._close(self._with_inner_scopes(scope))

    def clear(self, tag: str | None = None) -> None:
        """Empties a scope and the scopes inside it. The default is the innermost scope."""
        with self._feed.lock:
            for scope in self._innermost() if tag is None else self._scopes_from_tag(tag):
                self._feed.restart(scope.window)

    start, stop, reset, __call__ = activate, deactivate, clear, context

    def collect(self) -> dict[str, float]:
        """Returns the innermost scope's statistics so far."""
        with self._feed.lock:
            scopes = self._innermost()
        if not scopes:
            raise RuntimeError("No scope is open. Call collect() inside `with collector(tag):`.")
        summary = self._feed.summary(scopes[0].window)
        return self._keys.flatten(scopes[0].prefix, summary, time.time())

    def take_snapshots(self) -> Snapshots:
        """Returns the devices and the watched processes as they are now. Waits for the driver."""
        points = current_points()
        own = self._keys.own_processes(points)
        devices = [each for device in self.devices for each in (device, *device.mig_devices())]
        return Snapshots(
            [device._snapshot(points) for device in devices],
            [
                process_snapshot(p, device)
                for device in devices
                for p in processes_on(device._gpu, own)
            ],
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise_unsupported(type(self).__name__, name)

    def daemonize(
        self, on_collect: _OnCollect, interval: float | None = None, **options: Any
    ) -> threading.Thread:
        """Calls `collect_in_background` with this collector."""
        return collect_in_background(on_collect, self, interval, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the settings only, so the copy in a spawned process has no open scope."""
        options: dict[str, Any] = {"root_pids": self.root_pids, "interval": self.interval}
        return partial(type(self), self.devices, **options), ()

    def _open(self, tag: str) -> _Scope:
        with self._feed.lock:
            own = self._own_scopes()
            if any(scope.tag == tag for scope in own):
                raise RuntimeError(f"The scope {tag!r} is already open. Use another tag.")
            prefix = f"{own[-1].prefix}/{tag}" if own else str(tag)
            scope = _Scope(threading.current_thread(), tag, prefix, self._feed.open())
            self._scopes.append(scope)
            return scope

    def _close(self, scopes: list[_Scope]) -> None:
        for scope in scopes:
            self._scopes.remove(scope)
            self._feed.close(scope.window)

    def _own_scopes(self) -> list[_Scope]:
        thread = threading.current_thread()
        return [scope for scope in self._scopes if scope.thread is thread]

    def _innermost(self) -> list[_Scope]:
        """Returns a list of this thread's innermost scope, or an empty list if none is open.

        A thread with no scope of its own, such as a logger's, gets the newest scope of any thread.
        """
        return (self._own_scopes() or self._scopes)[-1:]

    def _scopes_from_tag(self, tag: str) -> list[_Scope]:
        for scope in self._own_scopes() + self._scopes:
            if scope.tag == tag:
                return self._with_inner_scopes(scope)
        tags = ", ".join(repr(scope.tag) for scope in self._scopes) or "none"
        raise RuntimeError(f"No scope {tag!r} is open. Open are: {tags}.")

    def _with_inner_scopes(self, outer: _Scope) -> list[_Scope]:
        later = self._scopes[self._scopes.index(outer) :]
        return [scope for scope in later if scope.thread is outer.thread]


def collect_in_background(
    on_collect: _OnCollect,
    collector: ResourceMetricCollector | None = None,
    interval: float | None = None,
    *,
    on_start: _Hook | None = None,
    on_stop: _Hook | None = None,
    tag: str = "metrics-daemon",
    start: bool = True,
    cumulative: bool = True,
) -> threading.Thread:
    """Reports a collector's statistics from a thread of its own.

    Args:
        on_collect: Gets the statistics at once and then each interval, until it returns false.
        collector: Default: a new collector of all GPUs.
        interval: Seconds between calls. Default: the collector's.
        on_start, on_stop: Called with the collector, before the first call and after the last.
        tag: The scope's name, with which each key starts.
        start: If false, the caller starts the thread.
        cumulative: If false, each call covers only the time since the previous call.

    Returns:
        The daemon thread. Its attribute `collector` is the collector.

    Example:
        def report(metrics):
            print(metrics["metrics-daemon/duration (s)"])
            return True

        gpumon.collect_in_background(report, interval=5)
    """
    if not callable(on_collect):
        raise UsageError("on_collect must be a function that takes a dict and returns True.")
    if not all(hook is None or callable(hook) for hook in (on_start, on_stop)):
        raise UsageError("on_start and on_stop must be functions that take the collector.")
    if not isinstance(collector, ResourceMetricCollector | None):
        raise UsageError(f"{collector!r} is not a collector. Give an interval as interval=.")
    pause = None if interval is None else positive_seconds("interval", interval)
    source = collector or ResourceMetricCollector()

    def report(pause: float) -> None:
        began = time.monotonic()
        while True:
            metrics = source.collect()
            if not cumulative:
                source.clear(tag)
            if not on_collect(metrics):
                return
            time.sleep(pause - (time.monotonic() - began) % pause)

    def run() -> None:
        if on_start:
            on_start(source)
        try:
            with source(tag):
                report(pause or source.interval)
        finally:
            if on_stop:
                on_stop(source)

    thread = threading.Thread(target=run, name=tag, daemon=True)
    thread.collector = source  # type: ignore[attr-defined]
    if start:
        thread.start()
    return thread


def _checked_list(kind: type, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) else None
    if items is None or not all(isinstance(item, kind) for item in items):
        example = "root_pids={os.getpid()}" if kind is int else "gpumon.CudaDevice.all()"
        raise UsageError(f"{given!r} is not a collection of {kind.__name__}; try {example}.")
    return items
