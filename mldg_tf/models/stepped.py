"""The Keras base class: wrapping a network, saving and settings."""

import dataclasses
import inspect
import random
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.batching.examples import Examples
from mldg_tf.data.batching.sharded import Sharded
from mldg_tf.engine import devices, execution, loop, replicas
from mldg_tf.engine.hooks import Callback
from mldg_tf.engine.private import building_at_once, is_distributed
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError, check_at_least, listing


class Setting:
    """A number that can change without recompiling: a float to Python, a variable to the step.

    Setting it takes it out of those that the model measures for itself.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> float:
        if model is None:
            return self  # type: ignore[return-value]
        if self.name not in model.setting_variables:
            raise AttributeError(self.name)
        return float(model.setting_variables[self.name].numpy())

    def __set__(self, model: Any, value: float) -> None:
        check_at_least(0, **{self.name: float(value)})
        if self.name not in model.setting_variables:
            model.setting_variables[self.name] = model.add_state(self.name, (), "float64")
        model.setting_variables[self.name].assign(float(value))
        model.measured -= {self.name}


@dataclasses.dataclass(eq=False)
class Fit:
    """What a model holds only during `fit`, unseen by Keras's tracking and saving."""

    episodes: Any = None
    examples: Examples | None = None  # What the episodes draw from, if that is arrays.
    validation: Examples | None = None
    running: loop.Loop | None = None


class SteppedModel(loop.Steppable):
    """Trains `network` in place on episodes. A subclass gives `train_step`.

    All randomness in training is a function of `seed` and of the number of steps taken.
    """

    # For each setting, the multiples of its default between which a search draws, log-uniformly.
    search_space: ClassVar[dict[str, tuple[float, float]]] = {}
    least_domains: ClassVar[int] = 1
    needs_classes: ClassVar[bool] = False
    needs_flat_inputs: ClassVar[bool] = False
    runs_on_replicas: ClassVar[bool] = False

    def __init__(self, network: keras.Model, *, seed: int | None = None, **kwargs: Any):
        if not isinstance(network, keras.Model):
            raise UserError(f"`network` must be a Keras model. Received: {network!r}")
        super().__init__(**{"dtype": network.dtype_policy, "autocast": False, **kwargs})
        self.network = network
        self.setting_variables = {}
        self.measured = frozenset()
        self.clock = self.add_state("clock", (2,), "int64")
        # `keras.utils.set_random_seed` seeds Python's generator.
        self.clock.assign([random.randrange(2**31) if seed is None else seed, 0])
        self.seed_was_drawn = seed is None
        self.compiled_as, self.fitting = loop.Compiled(), Fit()
        self.built = network.built

    @classmethod
    def default_settings(cls, **options: Any) -> dict[str, Any]:
        """Returns the settings that a model made with these arguments has by default."""
        parameters = inspect.signature(cls.__init__).parameters
        return {name: parameters[name].default for name in cls.search_space}

    @classmethod
    def check_domains(cls, names: Sequence[str]) -> None:
        if len(names) < cls.least_domains:
            raise UserError(
                f"{cls.__name__} needs at least {cls.least_domains} source domains, and `fit` "
                "takes them as `domains=`. ERM can train on one. "
                f"Received: {len(names)} source domain ({listing(names)})"
            )

    def add_state(self, name: str, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        """Adds a saved variable, zero at first, that the optimizer does not train."""
        return self.add_weight(
            shape=shape,
            initializer="zeros",
            dtype=dtype,
            trainable=False,
            autocast=False,
            name=name,
        )

    def setting(self, name: str) -> tf.Tensor:
        """Reads a `Setting` inside the compiled step."""
        return tf.cast(self.setting_variables[name].value, self.variable_dtype)

    @property
    def settings(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.setting_variables}

    @property
    def episodes(self) -> Any:
        """The training data of the `fit` in progress."""
        return self.fitting.episodes

    @property
    def loss_mean(self) -> keras.metrics.Mean:
        """What is logged as `loss`."""
        return next(metric for metric in self.metrics if metric.name == "loss")

    @property
    def output_names(self) -> list[str]:
        """Lets `compile` take losses and metrics by the names of the network's outputs."""
        return self.network.output_names

    def build(self, input_shape: Any) -> None:
        """The network builds itself when first called."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.network(inputs, training=training)

    def predictor(self) -> keras.Model:
        """Returns the plain Keras model that predicts for an unseen domain."""
        return self.network

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Exports the predictor alone, under its own input names."""
        self.predictor().export(filepath, *args, **kwargs)

    def restart(self, seed: int, weights: Sequence[np.ndarray]) -> None:
        """Starts training afresh from these network weights, keeping the compiled step."""
        self.network.set_weights(weights)
        self.clock.assign([seed, 0])
        with self.scope():
            fresh = self.optimizer.from_config(self.optimizer.get_config())
            fresh.build(self.trainable_variables)
        if self.optimizer.built:
            self.optimizer.set_weights(fresh.variables)

    def use_settings(self, settings: Mapping[str, float | None]) -> None:
        """Sets the learning rate and the model's own settings. Those that are None are measured."""
        self.measured = frozenset(name for name, value in settings.items() if value is None)
        for name, value in settings.items():
            if value is not None:
                setattr(self.optimizer if name == "learning_rate" else self, name, value)

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        settings = {**self.settings, **dict.fromkeys(sorted(self.measured))}
        return {"name": self.name, "network": network, "seed": self.seed, **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        with building_at_once():
            network = keras.saving.deserialize_keras_object(config["network"])
            return cls(**{**config, "network": network})

    def compile(
        self,
        *args: Any,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        """As in Keras, except that "auto" picks the fast path for the network and callbacks."""
        group = 1 if steps_per_execution == "auto" else int(steps_per_execution)
        check_at_least(1, steps_per_execution=group)
        super().compile(*args, steps_per_execution=group, jit_compile=jit_compile, **kwargs)
        self.compiled_as, self.is_prepared = loop.Compiled(jit_compile, steps_per_execution), False
        self.compiled_as.choose_xla(self, self.prefers_xla())

    def make_test_function(self, force: bool = False) -> None:
        """Keras evaluates without XLA on a CPU, and a metric may rely on that."""
        ours = self.compiled_as.chosen_xla and not tf.config.get_visible_devices("GPU")
        asked, self.jit_compile = self.jit_compile, self.jit_compile and not ours
        try:
            super().make_test_function(force)
        finally:
            self.jit_compile = asked

    def get_compile_config(self) -> dict[str, Any]:
        # Saving "auto" lets the machine that loads the model choose for itself.
        config = super().get_compile_config()
        asked = self.compiled_as
        return config and {
            **config,
            "jit_compile": asked.xla,
            "steps_per_execution": asked.steps_per_execution,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.compiled_as.restored = True
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def minimize(
        self,
        tape: tf.GradientTape,
        objective: tf.Tensor,
        variables: list[keras.Variable] | None = None,
    ) -> None:
        """Takes the optimizer's step on an objective that `tape` recorded."""
        variables = variables or self.trainable_weights
        # The optimizer adds the replicas' gradients up.
        scale = self.optimizer.scale_loss(tf.ones_like(objective)) / replicas.count()
        grads = tape.gradient(objective, variables, scale)
        self.optimizer.apply_gradients(zip(grads, variables, strict=True))

    def progress(self) -> tf.Tensor:
        """Returns the share of this `fit` that is done, inside the compiled step."""
        first, length = tf.unstack(self.compiled_as.span)
        return tf.cast((self.clock.value[1] - first) / length, self.variable_dtype)

    def noise_seed(self, stream: int | tf.Tensor) -> tf.Tensor:
        """Returns this step's int64 seed [2] for one of its independent random streams."""
        seed, step = tf.unstack(self.clock.value)
        stream = stream * replicas.count() + replicas.index()
        # Keras's generators count up from the second entry, once a draw.
        return tf.stack([(seed * 1_000_003 + stream) % (2**31 - 1), step * 1024 % (2**31 - 1024)])

    def build_network(self, batch: Any) -> None:
        """Calls a network that may not have made its weights yet."""

    def prepare(self, batch: Any) -> None:
        """Creates every variable that the step needs, before it is compiled."""
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def before_fit(self, callbacks: Any) -> None:
        self.check_compiled()
        for callback in loop.callback_list(callbacks):
            if isinstance(callback, Callback):
                callback.before_fit(self)

    def run_epochs(self, fit: Fit, **options: Any) -> keras.callbacks.History:
        """Prepares for the episodes of `fit` and trains. `options` are those of `loop.Loop`."""
        self.check_domains(fit.episodes.names)
        if is_distributed(self.distribute_strategy):
            if (
                count := self.distribute_strategy.num_replicas_in_sync
            ) > 1 and not self.runs_on_replicas:
                raise UserError(
                    f"{type(self).__name__} runs on one device. ERM and MLDG run on several."
                )
            fit.episodes = Sharded(fit.episodes, count)
        self.fitting = fit
        devices.avoid_cudnn(self.network)
        try:
            sample = map_arrays(lambda a: a[0], fit.episodes.sample(self.seed, 1))
            with self.scope():
                self.prepare(sample)
            self.compiled_as.choose_xla(self, self.prefers_xla())  # There may be more layers now.
            fit.running = loop.Loop(self, fit.episodes, sample, **options)
            return fit.running.run()
        finally:
            self.fitting = Fit()

    @property
    def running_callbacks(self) -> list[keras.callbacks.Callback]:
        return self.fitting.running.hooks.callbacks if self.fitting.running else []

    def resume_at(self, epoch: int, stopped: bool) -> None:
        """Lets a callback move the first epoch of the `fit` that is beginning."""
        assert self.fitting.running is not None
        self.fitting.running.first_epoch, self.stop_training = epoch, stopped
        self.compiled_as.restored = True

    def scope(self) -> Any:
        """The distribution strategy's scope, in which the model's variables must be made."""
        return replicas.scope(self.distribute_strategy)

    @property
    def is_chief(self) -> bool:
        return replicas.is_chief(self.distribute_strategy)

    def prefers_xla(self) -> bool:
        # XLA cannot reach a variable that is distributed.
        return not is_distributed(self.distribute_strategy) and execution.prefers_xla(self.network)

    def steps_to_group(self, sample: Any, callbacks: list[Any]) -> int:
        weights = self.network.count_params()
        return execution.steps_per_call(sample, self.episodes.batch_size, weights, callbacks)
