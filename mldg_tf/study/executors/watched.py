"""Jobs one at a time, each with a bar of its steps, TensorBoard logs and backups."""

import shutil
from collections.abc import Sequence
from typing import Any

import keras

from mldg_tf import callbacks, progress
from mldg_tf.errors import DivergedError
from mldg_tf.pipeline.trained import Trained
from mldg_tf.study.executors import Outcomes, local
from mldg_tf.study.records import Job, Outcome, Record
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner


class Watched:
    """An executor for one job on each of these `folds`, the last of which is exported.

    The many jobs of a search run side by side, unwatched.
    """

    def __init__(self, folder: RunFolder, folds: Sequence[tuple[str, ...]], resumable: bool):
        self._folder, self._folds, self._resumable = folder, folds, resumable

    def __call__(self, runner: Runner, jobs: Sequence[Job]) -> Outcomes:
        yield from (local.side_by_side if any(job.withheld for job in jobs) else self._each)(
            runner, jobs
        )

    def _each(self, runner: Runner, jobs: Sequence[Job]) -> Outcomes:
        for index, job in enumerate(jobs):
            try:
                yield index, runner.score(job, *self.train(runner, job))
            except DivergedError as error:
                if job.keep is None:  # No search chose it, so no other trial can take its place.
                    raise
                yield index, Outcome(Record(diverged=str(error)))

    def train(self, runner: Runner, job: Job) -> tuple[Trained, Record]:
        number, count = self._folds.index(job.held_out) + 1, len(self._folds)
        logs = self._folder.path / "logs" / ("final" if number == count else f"fold{number}")
        backup = self._folder.backup_dir(runner.identity(job))
        self._folder.claim("logs")
        runner.memory.folder = self._folder.backup_dir(runner.fingerprint)
        if not backup.exists():
            shutil.rmtree(logs, ignore_errors=True)  # Another run's curves would overlap.

        def watchers(member: int) -> list[keras.callbacks.Callback]:
            own = f"member{member + 1}" if runner.recipe.ensemble > 1 else ""
            board = keras.callbacks.TensorBoard(logs / own, write_graph=False)
            hooks = [_StepBar(f"Training {number} of {count} {own}".strip()), board]
            if self._resumable:
                hooks.append(callbacks.BackupAndRestore(backup / own, delete_checkpoint=False))
            return hooks

        return runner.train(job, watchers)


class _StepBar(keras.callbacks.Callback):
    needs_every_batch = False

    def __init__(self, label: str):
        super().__init__()
        self._label = label

    def on_train_begin(self, logs: Any = None) -> None:
        total = self.params["epochs"] * self.params["steps"]
        self._bar = progress.bar(self._label, total, " steps")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
        self._bar.update(self.model.steps_taken - self._bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
