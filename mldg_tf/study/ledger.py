"""The outcomes of a study's jobs: read from its folder, or else run and written there."""

import contextlib
from collections.abc import Iterable

from mldg_tf import files
from mldg_tf.study.executors import Executor
from mldg_tf.study.records import Job, Outcome, Runs
from mldg_tf.study.run_folder import RunFolder


class Ledger:
    """Unless it may `reuse` them, it runs even the jobs that an earlier attempt finished.

    Without a folder, outcomes are only held in memory.
    """

    def __init__(
        self, runner: Runs, folder: RunFolder | None, execute: Executor, reuse: bool = True
    ):
        self._runner, self._folder, self._execute, self._reuse = runner, folder, execute, reuse
        self._known: dict[str, Outcome] = {}

    def __getitem__(self, job: Job) -> Outcome:
        """A job that was never run has an empty outcome."""
        return self._known.get(self._key(job), Outcome())

    def run(self, wave: Iterable[Job]) -> None:
        missing = {}
        for key, job in {self._key(job): job for job in wave}.items():
            if key not in self._known and not (self._reuse and self._read(key)):
                missing[key] = job
        if missing:
            keys, outcomes = list(missing), self._execute(self._runner, list(missing.values()))
            with contextlib.closing(outcomes):
                for index, outcome in outcomes:
                    self._known[keys[index]] = outcome
                    if self._folder:
                        files.write_json(self._folder.record_path(keys[index]), outcome.as_json())
                        self._read(keys[index])  # A resumed study then sees the very same values.

    def _key(self, job: Job) -> str:
        identity = self._runner.identity(job)
        return self._folder.key(identity) if self._folder else files.fingerprint(identity)

    def _read(self, key: str) -> bool:
        with contextlib.suppress(FileNotFoundError, ValueError):
            if self._folder:
                self._known[key] = Outcome.from_json(files.read_json(self._folder.record_path(key)))
        return key in self._known
