"""What a study runs, and what it keeps of each run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from mldg_tf.learners.base import Learner, Settings
from mldg_tf.learners.checkpoints import Scores


@dataclasses.dataclass(frozen=True)
class Job:
    """One training run.

    Attributes:
        method: What trains.
        settings: The learning rate and the method's own settings.
        seed: Fixes the split, the initial weights and the batches, alike for every method.
        held_out: The domains to score, which training never sees.
        keep: The index of the checkpoint to keep. By default the best in validation.
        withheld: Sources to validate on in place of training on them. Nothing is then scored.
        oracle: Whether to score a fifth of each held-out domain apart, for selecting on it.
        measure_alignment: Whether to record the cosines between the sources' gradients.
        lane: Jobs of one method that run at once need different lanes. It changes no result.
    """

    method: Learner
    settings: Settings
    seed: int
    held_out: tuple[str, ...]
    keep: int | None = None
    withheld: tuple[str, ...] = ()
    oracle: bool = False
    measure_alignment: bool = False
    lane: int = 0

    def describe(self) -> dict[str, Any]:
        return {**vars(self), "method": self.method.identity, "lane": None}


@dataclasses.dataclass(frozen=True)
class Record:
    """What a run learned from its sources. It is all that selection sees."""

    sources: Scores = dataclasses.field(default_factory=dict)  # On their validation parts.
    curve: Sequence[dict[str, float]] = ()
    step: int | None = None
    temperature: float = 1.0
    alignment: Sequence[list[Any]] = ()
    leaderboard: Sequence[dict[str, Any]] = ()
    diverged: str | None = None
    by_source: Sequence[Sequence[float]] = ()  # Each checkpoint's score on each withheld source.

    @property
    def validation(self) -> float | None:
        return mean_score(self.sources)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A run's record, and its scores on the held-out domains. `more` is an experiment's own."""

    record: Record = dataclasses.field(default_factory=Record)
    targets: Scores = dataclasses.field(default_factory=dict)
    confusion: Sequence[list[Any]] = ()
    reliability: Sequence[list[float]] = ()
    peeked: Scores = dataclasses.field(default_factory=dict)  # On the oracle's fifth.
    more: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key not in ("record", "more")}
        return {**vars(self.record), "validation": self.record.validation, **own, **self.more}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        rest = {key: value for key, value in stored.items() if key not in ("format", "validation")}
        record, own = (
            {
                field.name: rest.pop(field.name)
                for field in dataclasses.fields(kind)
                if field.name in rest
            }
            for kind in (Record, cls)
        )
        return cls(Record(**record), **own, more=rest)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One method's `number`-th settings on one fold and seed, and how selection judged them."""

    method: str
    held_out: tuple[str, ...]
    seed: int
    outcome: Outcome
    number: int = 0
    settings: Settings = dataclasses.field(default_factory=dict)
    criterion: float | None = None
    selected: bool = True
    keep: int | None = None


class Runs(Protocol):
    """What trains and scores one job: on a data set, or in environments."""

    metric: str
    is_light: bool  # Whether jobs are small enough to run side by side.

    def source_names(self, held_out: Sequence[str]) -> list[str]: ...

    def default_settings(self, method: Learner) -> dict[str, float]: ...

    def identity(self, job: Job) -> Any: ...

    def run(self, job: Job) -> Outcome: ...

    def search_groups(self, method: Learner, held_out: Sequence[str]) -> list[tuple[str, ...]]:
        """Returns the groups of sources that a search holds out in turn, if it can."""
        return []


def mean_score(scores: Scores) -> float | None:
    return float(np.mean([entry["score"] for entry in scores.values()])) if scores else None
