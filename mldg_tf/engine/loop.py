"""The loop behind `fit`.

Keras's own runs past the end of an epoch when steps are grouped, fetches each batch outside the
compiled program, which costs more than a small network's whole step, and fails on several workers.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine import execution, programs, replicas
from mldg_tf.engine.hooks import Callback
from mldg_tf.errors import DivergedError, UserError, check_at_least

_MOST_RUNNERS = 8


class Session:
    """What a compiled model keeps between calls, unseen by the tracking and saving of Keras."""

    def __init__(self) -> None:
        self.xla: bool | str = "auto"
        self.chosen_xla: bool | None = None
        self.steps_per_execution: int | str = "auto"
        self.runners: dict[Any, programs.StepRunner] = {}
        self.checked = False
        self.span = tf.Variable([0, 1], dtype=tf.int64, trainable=False)  # First step and length.
        self.head: Any = None
        self.predictions: Any = None  # For two examples.
        # For measured settings: the traced gradient, what they suit, and whether a file gave them.
        self.gradients: dict[Any, Any] = {}
        self.measured_for: Any = None
        self.restored = False
        # Only during `fit`.
        self.loop: Any = None
        self.episodes: Any = None
        self.validation: Any = None
        self.examples: Any = None

    def choose_xla(self, model: keras.Model, xla: bool) -> None:
        """Sets `jit_compile`, unless the user has."""
        set_by_user = self.xla != "auto" or self.chosen_xla not in (None, model.jit_compile)
        if not set_by_user and not model.run_eagerly:
            model.jit_compile = xla
            self.chosen_xla = model.jit_compile


def callback_list(callbacks: Any) -> list[keras.callbacks.Callback]:
    return keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])


class Loop:
    """One call of `fit`. `validate` maps the epoch and the callbacks to further logs."""

    def __init__(
        self,
        model: Any,
        session: Session,
        sample: Any,
        *,
        epochs: int,
        steps_per_epoch: int | None,
        initial_epoch: int,
        callbacks: Any,
        verbose: int | str,
        validate: Callable[[int, keras.callbacks.CallbackList], dict[str, Any]],
    ):
        check_at_least(1, steps_per_epoch=steps_per_epoch)
        self._steps = steps_per_epoch or model.episodes.steps_per_epoch
        if self._steps is None:
            raise UserError("The size of the data is unknown, so `fit` needs `steps_per_epoch`.")
        self._model, self._session, self._sample = model, session, sample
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
        first = model._initial_epoch or self.first_epoch  # Keras's BackupAndRestore sets that.
        self._session.span.assign(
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
            block = model.episodes.block(seed, first_step + done, count)
            try:
                logs = runner(block, count)
            except tf.errors.InvalidArgumentError as error:
                # A loss, metric or layer that XLA lacks is found on compiling, before any step.
                if "unsupported operations" not in error.message or not self._session.chosen_xla:
                    raise
                self._session.choose_xla(model, False)
                self._session.xla = False
                runner = self._runner()
                logs = runner(block, count)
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

    def _stop(self, what: str, block: Any) -> None:
        model = self._model
        terminating = (isinstance(c, keras.callbacks.TerminateOnNaN) for c in self.hooks.callbacks)
        if model.stop_training and any(terminating):
            return
        floats = [a for a in keras.tree.flatten(block) if a is not None and a.dtype.kind == "f"]
        if all(np.isfinite(array).all() for array in floats):
            knobs = " or ".join(["the learning rate", *model.settings])
            cause = f"The data is finite: scale it, or lower {knobs}"
        else:
            cause = "The inputs, targets or weights of a batch hold NaN or infinite values"
        raise DivergedError(f"{what} by step {model.steps_taken}. {cause}.")

    def _runner(self) -> programs.StepRunner:
        model, session, strategy = self._model, self._session, self._model.distribute_strategy
        on_replicas, size = strategy.num_replicas_in_sync > 1, model.steps_per_execution
        if on_replicas:
            size = 1  # Replicas cannot meet inside a compiled loop.
        elif session.steps_per_execution == "auto" and size == 1:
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
            model.episodes.layout,
            tuple(map(id, model.trainable_weights)),
            xla,
            eager,
        )
        if key not in session.runners:
            if len(session.runners) == _MOST_RUNNERS:
                del session.runners[next(iter(session.runners))]
            session.runners[key] = programs.StepRunner(
                step, model.training_logs, size, xla=xla, eager=eager, on_replicas=on_replicas
            )
        return session.runners[key]
