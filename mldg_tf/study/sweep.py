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

Fold = tuple[tuple[str, ...], int]
_MOST_REPEATS = 1_000
_MOST_RUNS = 200_000


def seed_range(first: int, least: int, **count: int) -> range:
    """Returns consecutive seeds, having checked their count under its own name."""
    check_range(least, _MOST_REPEATS, **count)
    seeds.check(first)
    return range(first, first + max(count.values()))


@dataclasses.dataclass(frozen=True)
class _Cell:
    """One method's trials on one fold, and the groups of sources that may judge them."""

    name: str
    trials: list[Job]
    groups: Sequence[tuple[str, ...]]
    rule: selection.Rule


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every method gets the same `folds`, which are pairs of held-out domains and a seed."""

    runner: Runs
    methods: Mapping[str, Learner]
    folds: Sequence[Fold]
    trials: int
    rule: str = selection.SOURCE_VALIDATION
    alignment_of: str | None = None  # The method whose first seed records gradient alignment.
    exported: tuple[str, ...] | None = None  # The caller runs this fold's first trial, if chosen.
    only_on: Mapping[str, Sequence[Fold]] = dataclasses.field(default_factory=dict)  # By method.

    def __post_init__(self) -> None:
        check_range(1, _MOST_REPEATS, trials=self.trials)
        if (runs := len(self.folds) * len(self.methods) * self.trials) > _MOST_RUNS:
            raise UserError(f"A study can have at most {_MOST_RUNS:,} runs. Received: {runs:,}")

    @functools.cached_property
    def _cells(self) -> list[_Cell]:
        return [
            self._cell(name, method, *fold)
            for fold, (name, method) in itertools.product(self.folds, self.methods.items())
            if name not in self.only_on or fold in self.only_on[name]
        ]

    def _cell(self, name: str, method: Learner, held_out: tuple[str, ...], seed: int) -> _Cell:
        runner, rule, first_seed = self.runner, selection.RULES[self.rule], self.folds[0][1]
        defaults, draw = runner.default_settings(method), method.trial_settings
        groups: list[tuple[str, ...]] = [(source,) for source in runner.source_names(held_out)]
        count = self.trials
        if rule.climbs and (groups := runner.search_groups(method, held_out)):
            draw = method.rung
        elif rule.climbs:  # Nothing can be held out, and the sources' own score would mislead.
            rule, count = selection.RULES[selection.SOURCE_VALIDATION], 1
        measure = name == self.alignment_of and seed == first_seed
        drawn = (draw(defaults, number, first_seed) for number in range(count))
        jobs = [Job(method, s, seed, held_out, measure_alignment=measure) for s in drawn]
        return _Cell(name, jobs, groups, rule)

    @functools.cached_property
    def fingerprint(self) -> str:
        jobs = [self.runner.identity(job) for cell in self._cells for job in cell.trials]
        return files.fingerprint(jobs, list(self.methods), self.rule, versions())

    def run(self, ledger: Ledger) -> list[Trial]:
        """Runs the jobs that judge every trial, and then whatever the chosen ones still need."""
        sign = metrics.sign(self.runner.metric)

        def judging(cell: _Cell, trial: Job) -> list[Job]:
            seed = self.folds[0][1] if cell.rule.climbs else trial.seed
            return cell.rule.jobs(dataclasses.replace(trial, seed=seed), cell.groups)

        def judged(cell: _Cell, trial: Job) -> selection.Judged:
            outcomes = [ledger[job] for job in judging(cell, trial)]
            seen = [Record(o.peeked) if cell.rule.peeks else o.record for o in outcomes]
            return cell.rule.judge(trial, seen, sign)

        ledger.run(job for cell in self._cells for t in cell.trials for job in judging(cell, t))
        verdicts = [[judged(cell, trial) for trial in cell.trials] for cell in self._cells]
        chosen = [
            selection.choose(own, sign, cell.rule.climbs)
            for cell, own in zip(self._cells, verdicts, strict=True)
        ]

        def run_chosen() -> None:
            jobs = (
                (n, own[n].job) for own, n in zip(verdicts, chosen, strict=True) if n is not None
            )
            ledger.run(job for n, job in jobs if n or job.held_out != self.exported)

        run_chosen()
        for index, (cell, own, n) in enumerate(zip(self._cells, verdicts, chosen, strict=True)):
            if n and cell.rule.climbs and selection.failed(own[n], ledger[own[n].job].record):
                chosen[index] = 0
        run_chosen()
        return [
            Trial(
                cell.name,
                j.held_out,
                j.seed,
                ledger[j],
                n,
                j.settings,
                v.criterion,
                n == best,
                j.keep,
            )
            for cell, own, best in zip(self._cells, verdicts, chosen, strict=True)
            for n, (v, j) in enumerate((v, v.job) for v in own)
        ]
