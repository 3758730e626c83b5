"""DomainBed's three rules for choosing among a fold's trials (arXiv 2007.01434)."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from mldg_tf.study.records import Job, Record

Judged = tuple[float | None, Job]  # A trial's criterion, and the job that is scored for it.


@dataclasses.dataclass(frozen=True)
class Rule:
    """Two pure functions: which jobs judge a trial, given its sources, and what they say of it.

    A rule that `peeks` gets records whose scores are on a fifth of the held-out domains.
    """

    description: str
    jobs: Callable[[Job, Sequence[str]], list[Job]]
    judge: Callable[[Job, Sequence[Record], int], Judged]
    peeks: bool = False


def choose(criteria: Sequence[float | None], sign: int) -> int | None:
    """Returns the index of the first best trial. One that diverged has no criterion."""
    merits = {index: sign * value for index, value in enumerate(criteria) if value is not None}
    return max(merits, key=merits.__getitem__, default=None)


def _by_validation(trial: Job, records: Sequence[Record], sign: int) -> Judged:
    return records[0].validation, trial


def _peeking(trial: Job) -> Job:
    return dataclasses.replace(trial, oracle=True, keep=-1)


def _each_withheld(trial: Job, sources: Sequence[str]) -> list[Job]:
    return [dataclasses.replace(trial, withheld=s, measure_alignment=False) for s in sources]


def _by_withheld(trial: Job, records: Sequence[Record], sign: int) -> Judged:
    """Takes the checkpoint with the best mean score on the withheld sources."""
    if any(record.validation is None for record in records):
        return None, trial
    curve = np.mean(
        [[point["validation"] for point in r.curve] or [r.validation or 0.0] for r in records],
        axis=0,
    )
    keep = int(np.argmax(sign * curve))
    return float(curve[keep]), dataclasses.replace(trial, keep=keep)


RULES = {
    "source_validation": Rule("source validation", lambda trial, _: [trial], _by_validation),
    "leave_one_out": Rule("leaving out one source at a time", _each_withheld, _by_withheld),
    "oracle": Rule(
        "ORACLE: selected on held-out labels, so the scores are optimistic",
        lambda trial, _: [_peeking(trial)],
        lambda trial, records, sign: _by_validation(_peeking(trial), records, sign),
        peeks=True,
    ),
}
