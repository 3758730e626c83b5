"""What a network predicts: the class index or the target's scale, both from the sources."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
import pandas as pd

from mldg_tf.data import names
from mldg_tf.data.scaling import Scale
from mldg_tf.errors import UserError

ABSENT = -30.0  # The logit of a class that training did not have.


@dataclasses.dataclass(frozen=True)
class Task:
    """Classification into `classes`, or regression of `(label - mean) / scale`.

    `temperature` divides a classifier's logits. `limits` bound a wild label's pull in training.
    With a `threshold`, the second of two classes is the answer from that probability on.
    """

    classes: list[str] | None
    mean: float = 0.0
    scale: float = 1.0
    temperature: float = 1.0
    limits: tuple[float, float] = (-np.inf, np.inf)
    threshold: float | None = None

    @classmethod
    def fitted(cls, labels: np.ndarray, standardize: bool, natural_order: bool = True) -> Task:
        if labels.dtype.kind == "f":
            if not standardize:
                return cls(None)
            if not (found := Scale.fitted(labels)).factor:
                return cls(None, float(labels.mean()))
            return cls(None, found.centre, 1 / found.factor, limits=(found.low, found.high))
        classes = names.in_order(labels)
        if not natural_order and not names.are_numbers(classes):
            classes.sort()  # As Keras and scikit-learn number the classes of a trained network.
        if len(classes) < 2:
            raise UserError(f"The sources hold only one class, {classes[0]!r}.")
        return cls(classes)

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    def loss(self) -> keras.losses.Loss:
        if self.classes is None:
            return keras.losses.MeanSquaredError()
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def truth(self, labels: np.ndarray) -> np.ndarray:
        """Returns values, or class indices. A class unknown to the sources gets a new index."""
        if self.classes is None:
            return labels
        codes, distinct = pd.factorize(labels)
        index = {name: i for i, name in enumerate(self.classes)}
        found = [index.get(name, len(index) + i) for i, name in enumerate(distinct)]
        return np.array(found, np.int32)[codes]

    def training_targets(self, labels: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return (
                ((labels[:, None] - self.mean) / self.scale).clip(*self.limits).astype(np.float32)
            )
        return self.truth(labels)

    def answer(self, outputs: Any) -> Any:
        """Maps the network's outputs to probabilities, or to values in the label's units."""
        for layer in self._layers:
            outputs = layer(outputs)
        return outputs

    def decide(self, probabilities: Any) -> Any:
        """Maps an array or a tensor [N, classes] to the index of each answer."""
        ops: Any = np if isinstance(probabilities, np.ndarray) else keras.ops
        if self.threshold is None:
            return ops.argmax(probabilities, axis=1)
        return ops.where(probabilities[:, 1] >= self.threshold, 1, 0)

    @functools.cached_property
    def _layers(self) -> list[keras.Layer]:
        if self.classes is None:
            return [keras.layers.Rescaling(self.scale, self.mean, name="to-units")]
        return [
            keras.layers.Rescaling(1 / self.temperature, name="by-temperature"),
            keras.layers.Softmax(name="to-probabilities"),
        ]
