"""What learners give, and the whole model that is made of it."""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import keras
import numpy as np

from mldg_tf.data.batching.examples import Rows
from mldg_tf.data.kinds.base import Encoder, Kind
from mldg_tf.networks.pixels import Framing
from mldg_tf.pipeline.task import Task


class Fitted(abc.ABC):
    """A function from encoded inputs to logits or scaled values. It owns its weights."""

    validated: np.ndarray | None = None  # Its outputs on the sources' validation part, if any.
    # Without that part, it is already calibrated, and may have scores on sources that it held out.
    scores: Mapping[str, dict[str, Any]] = MappingProxyType({})
    leaderboard: Sequence[dict[str, Any]] = ()
    step = 0  # Of the checkpoint that was kept.
    curve: Sequence[dict[str, float]] = ()
    by_source: Sequence[Sequence[float]] = ()  # Each checkpoint's validation scores.
    alignment: Sequence[list[Any]] = ()

    @abc.abstractmethod
    def outputs(self, x: np.ndarray | Rows) -> np.ndarray: ...

    def outputs_at(self, x: np.ndarray | Rows, domains: np.ndarray) -> np.ndarray:
        """Returns the outputs for whole sites, which one that adapts to them would need."""
        return self.outputs(x)

    @abc.abstractmethod
    def layer(self) -> keras.Layer:
        """Returns the same function as a new Keras layer."""


@dataclasses.dataclass(frozen=True)
class Trained:
    """From raw inputs to answers: a frozen trunk, an encoder, the mean of members, and a task."""

    kind: type[Kind]
    input_shape: tuple[int, ...]
    trunk: keras.Model | None
    encoder: Encoder
    members: Sequence[Fitted]
    task: Task
    adaptation: Any = None  # What `adaptation/` has learned for it, if that was asked for.
    framing: Framing | None = None

    def answer(self, stored: Kind, rows: np.ndarray) -> np.ndarray:
        """Returns probabilities or values, for inputs that have been through the trunk."""
        return self.answer_encoded(Rows(functools.partial(self.encoder.apply, stored), rows))

    def answer_encoded(self, x: np.ndarray | Rows) -> np.ndarray:
        return np.asarray(self.task.answer(np.mean([m.outputs(x) for m in self.members], axis=0)))

    @property
    def front(self) -> tuple[Any, keras.KerasTensor]:
        """New raw inputs, and what they are once encoded."""
        inputs = self.encoder.inputs(self.input_shape)
        return inputs, self.encoder.layer(inputs if self.trunk is None else self.trunk(inputs))

    def back(self, name: str) -> keras.Model:
        """Returns a model from encoded inputs to answers."""
        encoded = keras.Input(self.encoder.shape)
        return keras.Model(encoded, self._answers(encoded), name=name)

    @functools.cached_property
    def model(self) -> keras.Model:
        inputs, encoded = self.front
        return keras.Model(inputs, self._answers(encoded), name="model")

    def _answers(self, encoded: keras.KerasTensor) -> keras.KerasTensor:
        outputs = []
        for number, layer in enumerate((member.layer() for member in self.members), start=1):
            # Layers need distinct names, and a column's input cannot have a hyphen.
            layer.name = "trained-network" + f"-{number}" * (number > 1)
            outputs.append(layer(encoded))
        mean = keras.layers.Average(name="mean-of-all")(outputs) if outputs[1:] else outputs[0]
        return dataclasses.replace(self.task).answer(mean)  # A copy has layers of its own.

    def description(self) -> dict[str, Any]:
        """Returns what a reader of its export needs."""
        own: dict[str, Any] = {"inputs": self.kind.name, "input_shape": self.input_shape}
        if self.framing:
            own["framing"] = dataclasses.asdict(self.framing)
        return {
            **own,
            "classes": self.task.classes,
            "threshold": self.task.threshold,
            **self.encoder.description,
        }
