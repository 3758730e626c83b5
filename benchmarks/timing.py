"""Contenders in processes of their own, timed in turns so that they meet the same machine."""

import contextlib
import dataclasses
import importlib
import multiprocessing
import resource
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Call = tuple[Any, ...]  # "module.function" in this package, and its arguments.
_prepared: list[Any] = []


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds for a repeat, the range over their median, the first call's extra, and memory."""

    median: float
    spread: float
    compile_seconds: float
    peak_megabytes: float


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def call(name: str, *arguments: Any) -> Any:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments)


def race(makers: Mapping[str, Call], repeats: int) -> dict[str, Timing]:
    """Times the function that each maker returns."""
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(process()) for name in makers}
        first = {name: workers[name].submit(_prepare, *makers[name]).result() for name in makers}
        rounds = [
            {n: worker.submit(_turn).result() for n, worker in workers.items()}
            for _ in range(repeats)
        ]
    timings = {}
    for name in makers:
        seconds = [each[name][0] for each in rounds]
        median = statistics.median(seconds)
        spread = (max(seconds) - min(seconds)) / median
        timings[name] = Timing(median, spread, max(first[name] - median, 0), rounds[-1][name][1])
    return timings


def _prepare(name: str, *arguments: Any) -> float:
    _prepared.append(call(name, *arguments))
    return _seconds()


def _seconds() -> float:
    start = time.perf_counter()
    _prepared[0]()
    return time.perf_counter() - start


def _turn() -> tuple[float, float]:
    _prepared[0]()  # Untimed: a process that has waited for its turn starts slowly.
    seconds = _seconds()
    time.sleep(0.2)  # Lets spinning thread pools go idle before the next contender's turn.
    return seconds, peak_megabytes()
