"""Where a wave of jobs runs. An executor yields each job's index and outcome as it ends."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from mldg_tf.errors import DivergedError
from mldg_tf.study.records import Job, Outcome, Record, Runs

Outcomes = Generator[tuple[int, Outcome]]
Executor = Callable[[Any, Sequence[Job]], Outcomes]


def attempt(runner: Runs, job: Job) -> Outcome:
    """A trial that diverges is a result, and no reason to stop a sweep."""
    try:
        return runner.run(job)
    except DivergedError as error:
        return Outcome(Record(diverged=str(error)))
