"""Threads that run Python one at a time, and overlap only inside compiled code.

Keras and the seeding of its initializers keep global state, so a thread must not be interrupted
wherever Python likes. A compiled step touches none of that, and is where the time goes.
"""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

import keras

_thread = threading.local()


def side_by_side[T](tasks: Sequence[Callable[[], T]], threads: int) -> Generator[T]:
    """Yields the tasks' results as they end. Tasks within a task run one after another."""
    if threads < 2 or are_shared():
        yield from (task() for task in tasks)
        return
    turns, policy = _Turns(), (keras.config.dtype_policy(),)  # Keras keeps one for each thread.
    pool = ThreadPoolExecutor(threads, "turns", keras.config.set_dtype_policy, policy)
    try:
        for future in as_completed([pool.submit(turns.run, task) for task in tasks]):
            yield future.result()
    finally:
        turns.cancelled = True
        pool.shutdown(cancel_futures=True)


def are_shared() -> bool:
    """Whether this is one of several tasks that share the cores."""
    return getattr(_thread, "turns", None) is not None


class _Turns:
    """Shared by a group of threads. Once it is `cancelled`, each stops at its next turn."""

    def __init__(self) -> None:
        self.lock, self.cancelled = threading.Lock(), False

    def run[T](self, task: Callable[[], T]) -> T:
        with self.lock:
            _thread.turns = self
            try:
                self.check()
                return task()
            finally:
                _thread.turns = None

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError


@contextlib.contextmanager
def given_up() -> Iterator[None]:
    """Lets the group's other threads run meanwhile. Outside a turn, it does nothing."""
    if not are_shared():
        yield
        return
    turns = _thread.turns
    turns.lock.release()
    try:
        yield
    finally:
        turns.lock.acquire()
    turns.check()
