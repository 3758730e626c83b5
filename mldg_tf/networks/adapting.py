"""The layer that holds what adapting to a site has changed.

Its functions take NumPy or `keras.ops` as `ops`, so that fitting and an export share them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.networks.fitted import ArrayLayer

_LEAST_KEPT = 0.02  # The share of a probability that no correction takes away.


def moved(x: Any, scale: Any, offset: Any) -> Any:
    """Applies a scale or a matrix, and an offset, to the channels."""
    return (x @ scale if len(scale.shape) == 2 else x * scale) + offset


def waves(ops: Any, angles: Any, sharpness: float) -> Any:
    """Returns random Fourier features, whose products are near exp(-sharpness distance^2)."""
    angles = angles * sharpness**0.5
    return ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=1) / angles.shape[1] ** 0.5


def corrected(ops: Any, answers: Any, change: Any, to: str) -> Any:
    """Adds a change `to` "values", to "probabilities" or to their "logits"."""
    if to == "values":
        return answers + change
    if to == "logits":
        shares = (answers + 1e-12) * ops.exp(change - ops.max(change, axis=-1, keepdims=True))
    else:
        shares = ops.maximum(answers + change, _LEAST_KEPT * answers)
    return shares / ops.sum(shares, axis=-1, keepdims=True)


def tempered(ops: Any, answers: Any, temperature: float) -> Any:
    if temperature == 1:
        return answers
    return corrected(ops, ops.ones_like(answers), ops.log(answers + 1e-12) / temperature, "logits")


@keras.saving.register_keras_serializable(package="mldg_tf")
class Adapting(ArrayLayer):
    """Maps encoded inputs to the answers for one site.

    It mixes the answers of `base` with a `weight` of those of `site` on moved inputs, and then
    applies each of the `corrections`. Correction i has the arrays `bias{i}` and `slope{i}`, and
    with a sharpness also `waves{i}`.
    """

    def __init__(
        self,
        layout: Mapping[str, Any],
        base: keras.Model,
        site: keras.Model | None,
        weight: float,
        corrections: Sequence[Mapping[str, Any]],
        temperature: float,
        **kwargs: Any,
    ):
        super().__init__(layout, **kwargs)
        self.base, self.site, self.weight, self.temperature = base, site, weight, temperature
        self.corrections, self.built = lambda: corrections, True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        arrays = {name: tf.identity(v.value) for name, v in self.arrays.items()}
        answers, ops = self.base(x), keras.ops
        if self.site is not None:
            own = self.site(moved(x, arrays["scale"], arrays["offset"]))
            answers += self.weight * (own - answers)
        for i, correction in enumerate(self.corrections()):
            change = answers @ arrays[f"slope{i}"] + arrays[f"bias{i}"]
            if sharpness := correction["sharpness"]:
                flat = tf.reshape(x, [-1, arrays["projection"].shape[0]])
                angles = flat @ arrays["projection"] @ arrays["frequencies"]
                change += waves(ops, angles, sharpness) @ arrays[f"waves{i}"]
            answers = corrected(ops, answers, change, correction["to"])
        return tempered(ops, answers, self.temperature)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.base.output.shape

    def get_config(self) -> dict[str, Any]:
        models = {"base": self.base, "site": self.site}
        return {
            **super().get_config(),
            **keras.saving.serialize_keras_object(models),
            "weight": self.weight,
            "corrections": self.corrections(),
            "temperature": self.temperature,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Adapting:
        models = {n: keras.saving.deserialize_keras_object(config[n]) for n in ("base", "site")}
        return cls(**{**config, **models})
