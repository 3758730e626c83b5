"""Threads that run Python one at a time, and overlap only inside compiled programs.

Keras and the seeding of its initializers keep global state, so a thread must not be interrupted
wherever Python likes. A compiled step touches none of that, and is where the time goes.
"""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError

_thread = threading.local()


class Turns:
    """Shared by a group of threads. Once it is `cancelled`, each stops at its next turn."""

    def __init__(self) -> None:
        self.lock, self.cancelled = threading.Lock(), False

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        with self.lock:
            _thread.turns = self
            try:
                self.check()
                yield
            finally:
                _thread.turns = None

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError


@contextlib.contextmanager
def given_up() -> Iterator[None]:
    """Lets the group's other threads run meanwhile. Outside a turn, it does nothing."""
    if (turns := getattr(_thread, "turns", None)) is None:
        yield
        return
    turns.lock.release()
    try:
        yield
    finally:
        turns.lock.acquire()
    turns.check()
