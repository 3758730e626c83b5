"""The loop behind `fit`.

Keras's own runs past the end of an epoch when steps are grouped, fetches each batch outside the
compiled program, which costs more than a small network's whole step, and fails on several workers.
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine import execution, private, programs, replicas
from mldg_tf.engine.hooks import Callback
from mldg_tf.errors import DivergedError, UserError, check_at_least

_MOST_RUNNERS = 8


@dataclasses.dataclass(eq=False)
class Compiled:
    """What a model keeps from one `compile` to the next, unseen by Keras's tracking and saving."""

    xla: bool | str = "auto"
    steps_per_execution: int | str = "auto"
    chosen_xla: bool | None = None
    restored: bool = False  # Whether a file has just given the model its state.
    runners: dict[Any, programs.StepRunner] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.span = tf.Variable([0, 1], dtype=tf.int64, trainable=False)  # First step and length.

    def choose_xla(self, model: Any, xla: bool) -> None:
        """Sets `jit_compile`, unless the user has."""
        set_by_user = self.xla != "auto" or self.chosen_xla not in (None, model.jit_compile)
        if not set_by_user and not model.run_eagerly:
            model.jit_compile = xla
            self.chosen_xla = model.jit_compile


class Batches(Protocol):
    """What the loop needs of the data."""

    steps_per_epoch: int | None

    @property
    def layout(self) -> Any: ...

    def pooled(self, seed: int, first_step: int, count: int, most: int) -> programs.Pooled: ...


class Steppable(private.Model):
    """What the loop needs of a model, beyond what Keras gives."""

    compiled_as: Compiled
    clock: keras.Variable  # The seed, and the steps taken.
    measured: frozenset[str]  # The settings that `adjust` sets.
    setting_variables: dict[str, keras.Variable]
    jit_compile: bool

    @property
    def seed(self) -> int:
        return int(self.clock.numpy()[0])

    @property
    def steps_taken(self) -> int:
        return int(self.clock.numpy()[1])

    def adjust(self, step: int) -> int:
        """Sets the measured settings before a step. Returns how many steps may follow at once."""
        return sys.maxsize

    def layout(self, batches: Any) -> Any:
        """Returns what the compiled step takes for granted about the batches."""
        return batches.layout

    def training_logs(self) -> dict[str, tf.Tensor]:
        return self.get_metrics_result()

    def steps_to_group(self, sample: Any, callbacks: list[Any]) -> int:
        raise NotImplementedError


def callback_list(callbacks: Any) -> list[keras.callbacks.Callback]:
    return keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])


class Loop:
    """One call of `fit`. `validate` maps the epoch and the callbacks to further logs.

    Unless it `finishes` training, the weights do not take an optimizer's moving average.
    """

    def __init__(
        self,
        model: Steppable,
        batches: Batches,
        sample: Any,
        *,
        epochs: int = 1,
        steps_per_epoch: int | None,
        initial_epoch: int = 0,
        callbacks: Any = None,
        verbose: int | str = 0,
        validate: Callable[[int, keras.callbacks.CallbackList], dict[str, Any]] = lambda *_: {},
        finishes: bool = True,
    ):
        self._finishes = finishes
        check_at_least(1, steps_per_epoch=steps_per_epoch)
        self._steps = steps_per_epoch or batches.steps_per_epoch or 0
        if not self._steps:
            raise UserError("The size of the data is unknown, so `fit` needs `steps_per_epoch`.")
        self._model, self._batches, self._sample = model, batches, sample
        self._epochs, self.first_epoch, self._validate = epochs, initial_epoch, validate
        self.hooks = keras.callbacks.CallbackList(
            callback_list(callbacks),
            add_history=True,
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=epochs,
            steps=self._steps,
        )
        # Ours add to the logs, so they run before those that read them.
        self.hooks.callbacks.sort(key=lambda c: 2 * c.runs_last if isinstance(c, Callback) else 1)

    def run(self) -> keras.callbacks.History:
        model, hooks = self._model, self.hooks
        model.stop_training = False
        hooks.on_train_begin()
        first = model.restored_epoch() or self.first_epoch
        model.compiled_as.span.assign(
            [model.steps_taken - first * self._steps, self._epochs * self._steps]
        )
        for epoch in range(first, self._epochs):
            if model.stop_training:
                break
            model.reset_metrics()
            hooks.on_epoch_begin(epoch)
            logs = self._train_epoch()
            for callback in hooks.callbacks:
                if isinstance(callback, Callback):
                    callback.on_epoch_trained(epoch)
            hooks.on_epoch_end(epoch, {**logs, **self._validate(epoch, hooks)})
        if self._finishes:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        hooks.on_train_end({name: values[-1] for name, values in model.history.history.items()})
        return model.history

    def _train_epoch(self) -> dict[str, Any]:
        model, runner, done, logs = self._model, self._runner(), 0, {}
        seed, first_step = model.seed, model.steps_taken
        while done < self._steps and not model.stop_training:
            until_next_adjustment = model.adjust(first_step + done)
            count = min(runner.size, self._steps - done, until_next_adjustment)
            self.hooks.on_train_batch_begin(done)
            block = self._batches.pooled(seed, first_step + done, count, runner.size)
            try:
                logs = runner(block)
            except tf.errors.InvalidArgumentError as error:
                # A loss, metric or layer that XLA lacks is found on compiling, before any step.
                if (
                    "unsupported operations" not in error.message
                    or not model.compiled_as.chosen_xla
                ):
                    raise
                model.compiled_as.choose_xla(model, False)
                model.compiled_as.xla = False
                runner = self._runner()
                logs = runner(block)
            done += count
            self.hooks.on_train_batch_end(done - 1, logs)
            for name in ("loss", "meta_objective"):
                if not np.isfinite(logs.get(name, 0.0)):
                    self._stop(f"`{name}` became {logs[name]}", block)
        # The last step's loss was taken before its update, which a checkpoint is about to save.
        for variable in model.trainable_weights:
            if not np.isfinite(variable.numpy()).all():
                self._stop(f"The weights {variable.path} stopped being finite", block)
        return {**logs, **{name: getattr(model, name) for name in sorted(model.measured)}}

    def _stop(self, what: str, block: programs.Pooled) -> None:
        model = self._model
        terminating = (isinstance(c, keras.callbacks.TerminateOnNaN) for c in self.hooks.callbacks)
        if model.stop_training and any(terminating):
            return
        arrays = [a.numpy()[block.rows] for a in keras.tree.flatten(block.pool) if a is not None]
        floats = [array for array in arrays if array.dtype.kind == "f"]
        if all(np.isfinite(array).all() for array in floats):
            knobs = " or ".join(["the learning rate", *model.setting_variables])
            cause = f"The data is finite: scale it, or lower {knobs}"
        else:
            cause = "The inputs, targets or weights of a batch hold NaN or infinite values"
        raise DivergedError(f"{what} by step {model.steps_taken}. {cause}.")

    def _runner(self) -> programs.StepRunner:
        model = self._model
        compiled = self._model.compiled_as
        strategy = self._model.distribute_strategy
        on_replicas, size = private.is_distributed(strategy), model.steps_per_execution
        if on_replicas:
            size = 1  # Replicas cannot meet inside a compiled loop.
        elif compiled.steps_per_execution == "auto" and size == 1:
            size = model.steps_to_group(self._sample, self.hooks.callbacks)
        in_step = tuple(c for c in self.hooks.callbacks if getattr(c, "runs_in_step", False))

        def train_step(batch: Any) -> None:
            with execution.fast_convolutions(model):
                model.train_step(batch)

        def step(batch: Any) -> None:
            if on_replicas:
                replicas.on_each(strategy, train_step, batch)
            else:
                train_step(batch)
            model.clock.assign_add([0, 1])
            for callback in in_step:
                callback.after_step()

        xla, eager = model.jit_compile and not on_replicas, model.run_eagerly
        key = (
            size,
            in_step,
            model.layout(self._batches),
            tuple(map(id, model.trainable_weights)),
            xla,
            eager,
        )
        if key not in compiled.runners:
            if len(compiled.runners) == _MOST_RUNNERS:
                del compiled.runners[next(iter(compiled.runners))]
            xla = xla and (not compiled.chosen_xla or execution.has_room_to_compile())
            compiled.runners[key] = programs.StepRunner(
                step, model.training_logs, size, xla=xla, eager=eager, on_replicas=on_replicas
            )
        return compiled.runners[key]
