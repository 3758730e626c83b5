"""Rules for choosing among a fold's trials. The last three are DomainBed's (arXiv 2007.01434)."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from mldg_tf.study.records import Job, Record

HELD_OUT_SOURCES, SOURCE_VALIDATION = "held_out_sources", "source_validation"
_LOSS_MARGIN = 0.1  # Losses are log losses, or squared errors of standardised labels.


@dataclasses.dataclass(frozen=True)
class Judged:
    """A trial's criterion, and the job that is scored for it.

    If sources were withheld, it has each one's score, and the highest training loss of those runs.
    """

    criterion: float | None
    job: Job
    by_source: Sequence[float] = ()
    loss: float = 0.0


@dataclasses.dataclass(frozen=True)
class Rule:
    """Two pure functions: which jobs judge a trial, given groups of sources, and what they say.

    A rule that `peeks` gets records whose scores are on a fifth of the held-out domains. One that
    `climbs` tries the learner's ladder, on the first seed alone, with the sources in a few groups.
    """

    description: str
    jobs: Callable[[Job, Sequence[tuple[str, ...]]], list[Job]]
    judge: Callable[[Job, Sequence[Record], int], Judged]
    peeks: bool = False
    climbs: bool = False


def choose(trials: Sequence[Judged], sign: int, first_wins_ties: bool = False) -> int | None:
    """Returns the index of the first best trial. One that diverged has no criterion.

    A tie is a mean gain over the sources of less than its standard error.
    """
    merits = {i: sign * t.criterion for i, t in enumerate(trials) if t.criterion is not None}
    if first_wins_ties and 0 in merits and len(trials[0].by_source) > 1:
        gains = {i: sign * np.subtract(trials[i].by_source, trials[0].by_source) for i in merits}
        merits = {i: m for i, m in merits.items() if not i or gains[i].mean() > stats.sem(gains[i])}
    return max(merits, key=merits.__getitem__, default=None)


def failed(trial: Judged, record: Record) -> bool:
    """Whether a chosen trial has collapsed on all the sources, though it did not on fewer."""
    loss = record.curve[-1].get("loss", 0.0) if record.curve else 0.0
    return bool(record.diverged) or loss > 2 * trial.loss + _LOSS_MARGIN


def _by_validation(trial: Job, records: Sequence[Record], sign: int) -> Judged:
    return Judged(records[0].validation, trial)


def _peeking(trial: Job) -> Job:
    return dataclasses.replace(trial, oracle=True, keep=-1)


def _each_withheld(trial: Job, groups: Sequence[tuple[str, ...]]) -> list[Job]:
    return [dataclasses.replace(trial, withheld=g, measure_alignment=False) for g in groups]


def _by_withheld(trial: Job, records: Sequence[Record], sign: int) -> Judged:
    """Takes the checkpoint with the best mean score on the withheld sources."""
    if any(record.validation is None for record in records):
        return Judged(None, trial)
    scores = np.hstack([r.by_source or [[s["score"] for s in r.sources.values()]] for r in records])
    keep = int(np.argmax(sign * scores.mean(axis=1)))
    loss = max(
        (record.curve[keep].get("loss", 0.0) for record in records if record.curve), default=0.0
    )
    job = dataclasses.replace(trial, keep=keep)
    return Judged(float(scores[keep].mean()), job, scores[keep], loss)


RULES = {
    HELD_OUT_SOURCES: Rule("held-out sources", _each_withheld, _by_withheld, climbs=True),
    SOURCE_VALIDATION: Rule("source validation", lambda trial, _: [trial], _by_validation),
    "leave_one_out": Rule("leaving out one source at a time", _each_withheld, _by_withheld),
    "oracle": Rule(
        "ORACLE: selected on held-out labels, so the scores are optimistic",
        lambda trial, _: [_peeking(trial)],
        lambda trial, records, sign: _by_validation(_peeking(trial), records, sign),
        peeks=True,
    ),
}
