"""The search for one method's settings, before the model that is kept trains."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from mldg_tf.errors import DivergedError, UserError
from mldg_tf.learners import ladder
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import Method
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG
from mldg_tf.study import selection
from mldg_tf.study.executors import local
from mldg_tf.study.ledger import Ledger
from mldg_tf.study.records import Job, Trial
from mldg_tf.study.runs import Runner
from mldg_tf.study.sweep import Sweep

ALL_DIVERGED = "Every trial diverged. Scale the data, or lower learning_rate."
_MOST_ROWS = 100_000
_MOST_VALUES = {"cnn": 1024, "mlp": 4096}  # In one example, of a run that counts as cheap.


def trials_for(runner: Runner, method: Learner, asked: int | None) -> int:
    """Returns the number that was asked for, or else the whole ladder where runs are cheap."""
    if asked is not None:
        if asked > 1 and method.rehearses:
            raise UserError("method=auto tries candidates of its own, so it takes no `trials`.")
        return asked
    if not (isinstance(method, Method) and method.model in (ERM, MLDG) and runner.is_light):
        return 1
    shape = runner.dataset.kind.encoded_shape(runner.recipe.image_size)
    small = math.prod(shape) <= _MOST_VALUES.get(str(runner.recipe.backbone), math.inf)
    return ladder.RUNGS if small and len(runner.dataset) <= _MOST_ROWS else 1


def sweep_for(
    runner: Runner, name: str, job: Job, trials: int, estimates: Sequence[tuple[str, ...]] = ()
) -> Sweep:
    """Returns the runs that score these folds, and that choose the settings of `job`."""
    searches = trials > 1 and bool(runner.search_groups(job.method, job.held_out))
    return Sweep(
        runner,
        {name: job.method.for_estimates()},
        [(fold, job.seed) for fold in [*estimates, *[job.held_out] * searches]],
        trials,
        selection.HELD_OUT_SOURCES if trials > 1 else selection.SOURCE_VALIDATION,
        exported=job.held_out,
    )


def chosen_job(job: Job, trials: Sequence[Trial]) -> tuple[Job, list[dict[str, Any]]]:
    """Returns the job with the settings that its search chose, and an entry for each trial."""
    own = [trial for trial in trials if trial.held_out == job.held_out]
    entries = [
        {"settings": dict(t.settings), "score": t.criterion, "chosen": t.selected} for t in own
    ]
    for trial in own:
        if trial.selected:
            return dataclasses.replace(job, settings=trial.settings, keep=trial.keep), entries
    if own:
        raise DivergedError(ALL_DIVERGED)
    return job, entries


def searched(runner: Runner, job: Job, trials: int) -> tuple[Job, list[dict[str, Any]]]:
    """Does the whole search in memory."""
    sweep = sweep_for(runner, "own", job, trials)
    return chosen_job(job, sweep.run(Ledger(runner, None, local.side_by_side)))
