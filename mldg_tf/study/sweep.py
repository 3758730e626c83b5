"""Methods by folds by trials: what to run, and which runs count."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

from mldg_tf import files, seeds
from mldg_tf.errors import UserError, check_range
from mldg_tf.learners.base import Learner
from mldg_tf.pipeline import metrics
from mldg_tf.study import selection
from mldg_tf.study.ledger import Ledger
from mldg_tf.study.records import Job, Record, Runs, Trial
from mldg_tf.study.run_folder import versions

_MOST_REPEATS = 1_000
_MOST_RUNS = 200_000


def seed_range(first: int, least: int, **count: int) -> range:
    """Returns consecutive seeds, having checked their count under its own name."""
    check_range(least, _MOST_REPEATS, **count)
    seeds.check(first)
    return range(first, first + max(count.values()))


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every method gets the same `folds`, which are pairs of held-out domains and a seed."""

    runner: Runs
    methods: Mapping[str, Learner]
    folds: Sequence[tuple[tuple[str, ...], int]]
    trials: int
    rule: str = "source_validation"
    alignment_of: str | None = None  # The method whose first seed records gradient alignment.

    def __post_init__(self) -> None:
        check_range(1, _MOST_REPEATS, trials=self.trials)
        if (runs := len(self.folds) * len(self.methods) * self.trials) > _MOST_RUNS:
            raise UserError(f"A study can have at most {_MOST_RUNS:,} runs. Received: {runs:,}")

    @functools.cached_property
    def _cells(self) -> list[tuple[str, list[Job]]]:
        """Each method's trials on each fold."""
        cells = []
        for (held_out, seed), (name, method) in itertools.product(self.folds, self.methods.items()):
            defaults, first_seed = self.runner.default_settings(method), self.folds[0][1]
            measure = name == self.alignment_of and seed == first_seed
            drawn = [method.trial_settings(defaults, n, first_seed) for n in range(self.trials)]
            cells.append(
                (name, [Job(method, s, seed, held_out, measure_alignment=measure) for s in drawn])
            )
        return cells

    @functools.cached_property
    def fingerprint(self) -> str:
        jobs = [self.runner.identity(job) for _, jobs in self._cells for job in jobs]
        return files.fingerprint(jobs, list(self.methods), self.rule, versions())

    def run(self, ledger: Ledger) -> list[Trial]:
        """Runs the jobs that judge every trial, and then whatever the chosen ones still need."""
        rule, sign = selection.RULES[self.rule], metrics.sign(self.runner.metric)

        def judging(trial: Job) -> list[Job]:
            return rule.jobs(trial, self.runner.source_names(trial.held_out))

        def seen(job: Job) -> Record:
            return Record(ledger[job].peeked) if rule.peeks else ledger[job].record

        ledger.run(job for _, trials in self._cells for trial in trials for job in judging(trial))
        results = []
        for name, trials in self._cells:
            judged = [rule.judge(t, list(map(seen, judging(t))), sign) for t in trials]
            best = selection.choose([criterion for criterion, _ in judged], sign)
            results += [(name, n, n == best, *pair) for n, pair in enumerate(judged)]
        ledger.run(job for _, _, selected, _, job in results if selected)
        return [
            Trial(name, job.held_out, job.seed, ledger[job], n, job.settings, criterion, selected)
            for name, n, selected, criterion, job in results
        ]
