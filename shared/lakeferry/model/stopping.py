"""Lets one thread stop the queries of another, and see how far they have come."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from threading import Lock
from typing import TypeVar

from lakeferry.model.errors import LakeferryError

Batch = TypeVar("Batch", bound=Sized)


class Stop:
    def __init__(self) -> None:
        self.reason: LakeferryError | None = None
        self.rows = 0
        self._interrupts: list[Callable[[], None]] = []
        self._lock = Lock()
        self._is_too_late = False

    def request(self, reason: LakeferryError) -> None:
        """Interrupts what is running now. The first reason given is the one that `check` raises."""
        with self._lock:
            if self._is_too_late:
                return
            self.reason = self.reason or reason
            for interrupt in self._interrupts:
                # The query may have ended, and its cursor closed, since it was registered.
                with suppress(Exception):
                    interrupt()

    def counting(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        self.rows = 0
        for batch in batches:
            self.rows += len(batch)
            yield batch

    def check(self) -> None:
        if self.reason:
            raise self.reason

    def last_call(self) -> None:
        """Raises if a stop was asked for. Later requests are ignored, as what follows cannot be undone."""
        with self._lock:
            self.check()
            self._is_too_late = True

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
