"""Lets one thread sleep until another wakes it."""

from queue import Empty, SimpleQueue


class Wakes(SimpleQueue[None]):
    """Waiting on it costs less than on an Event. A wake that comes before the wait counts too."""

    def wake(self) -> None:
        self.put(None)

    def wait(self, seconds: float | None = None) -> bool:
        """Returns False if no one has woken the thread in that time."""
        try:
            self.get(timeout=seconds)
        except Empty:
            return False
        return True

    def clear(self) -> None:
        """Forgets the wakes so far. Only the waiting thread may call it."""
        while not self.empty():
            self.get()
