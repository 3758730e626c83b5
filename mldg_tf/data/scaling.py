"""Centring and scaling numbers so that a few wild values do bounded harm."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.gaps import SENTINELS
from mldg_tf.errors import UserError

_SENTINELS = np.array(SENTINELS, np.float32)
_MOST_VALUES = 200_000
# In widths of the middle 90% of the values: how far beyond it a value counts in full towards the
# mean and the deviation, and how far beyond it a value can lie at all.
_INNER_FENCE, _OUTER_FENCE = 2, 8
_MARGIN = 0.5  # How far an input can go beyond the sources, in widths of their range.


@dataclasses.dataclass(frozen=True)
class Scale:
    """Maps x to `(x - centre) * factor`, kept from `low` to `high`.

    Sentinels up to `gaps_below`, or from `gaps_above` on, are gaps. No field is one row's value.
    """

    centre: float = 0.0
    factor: float = 0.0  # A constant column taught a model nothing, so it is silenced.
    low: float = 0.0
    high: float = 0.0
    gaps_below: float = -1e30
    gaps_above: float = 1e30

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        values = values[~np.isnan(values)].astype(np.float64)
        below, above = _sentinel_bounds(values)
        values = values[~cls(gaps_below=below, gaps_above=above).is_sentinel(values)]
        if not len(values) or (least := values.min()) == (most := values.max()):
            return cls()
        sample = values[:: -(-len(values) // _MOST_VALUES)]
        start, end = np.quantile(sample, [0.05, 0.95])
        if start == end:  # Nearly all are one value, so the others set the scale.
            start, end = np.quantile(np.append(values[values != start], start), [0.05, 0.95])
            start, end = min(start, np.median(sample)), max(end, np.median(sample))
        width = end - start
        tame = values.clip(start - _INNER_FENCE * width, end + _INNER_FENCE * width)
        if tame.std() < 1e-100:
            return cls()
        centre, factor, margin = tame.mean(), 1 / tame.std(), _MARGIN * (most - least)
        low = max(least - margin, start - _OUTER_FENCE * width)
        high = min(most + margin, end + _OUTER_FENCE * width)
        limits = math.floor((low - centre) * factor), math.ceil((high - centre) * factor)
        return cls(float(centre), float(factor), *limits, below, above)

    def is_sentinel(self, values: np.ndarray) -> np.ndarray:
        found = (values <= self.gaps_below) | (values >= self.gaps_above)
        found[found] = np.isin(values[found].astype(np.float32), _SENTINELS)
        return found


def _sentinel_bounds(values: np.ndarray) -> tuple[float, float]:
    """Returns the nearest sentinels on each side that the other values make implausible."""
    rest = values[~np.isin(values.astype(np.float32), _SENTINELS)]
    if not len(rest) or not (width := rest.max() - (least := rest.min())):
        return Scale.gaps_below, Scale.gaps_above
    # -1 is too ordinary a number to be a gap anywhere but beside many positive ones.
    minus_one = least >= 0 and (values == -1).any() and len(np.unique(rest[:2000])) > 20
    floor = -1 if minus_one else -9 if least >= 0 else min(least - width / 4, -9)
    below = max((s for s in SENTINELS if s <= floor), default=-1e30)
    # In a column with a long tail, such as incomes, a large value is more likely to be real.
    core = np.ptp(np.quantile(rest[:: -(-len(rest) // _MOST_VALUES)], [0.05, 0.95])) or width
    ceiling = max(rest.max() + width * np.clip(width / core / 3, 1, 10), 0)
    if np.mean((np.round(100 * rest[:2000]) % 100 == 99) | (rest[:2000] % 10 == 9)) > 0.5:
        ceiling = np.inf  # Prices end in nines anyway.
    above = min((s for s in SENTINELS if s > ceiling), default=1e30)
    return below + 1e-3, above - 1e-3  # Leaves room for rounding to float32.


def check_float32(values: np.ndarray, what: str) -> None:
    """Refuses values [..., channels] whose differences float32 would lose."""
    if values.dtype.itemsize > 4 and values.size:
        flat = values.reshape(-1, values.shape[-1])[:: -(-values.size // 2**22)]
        with np.errstate(all="ignore"):
            lost = np.abs(flat - flat.astype(np.float32)).max(axis=0)
            span = np.ptp(flat.astype(float), axis=0)
            blurred = (lost > 0.05 * span) & (span > 1e-12 * np.abs(flat).max(axis=0))
        if (blurred & np.isfinite(lost)).any():
            raise UserError(
                f"{what} vary too little beside their size for float32 to tell them apart. "
                "Subtract a constant from them."
            )


def deviations(x: tf.Tensor, scales: Sequence[Scale]) -> tf.Tensor:
    """Centres and scales the last axis in float64, and returns float32 with NaN for gaps."""
    flat = tf.reshape(single := tf.cast(x, tf.float32), [-1])
    nearest = tf.gather(np.append(_SENTINELS, np.float32("nan")), tf.searchsorted(_SENTINELS, flat))
    far = (single <= _field(scales, "gaps_below")) | (single >= _field(scales, "gaps_above"))
    gap = far & tf.reshape(flat == nearest, tf.shape(x))
    centre, factor = (_field(scales, name, np.float64) for name in ("centre", "factor"))
    return tf.where(gap, np.nan, tf.cast((tf.cast(x, tf.float64) - centre) * factor, tf.float32))


def bounded(z: tf.Tensor, scales: Sequence[Scale]) -> tf.Tensor:
    """Keeps deviations within their limits, and puts gaps at the centre."""
    z = tf.where(tf.math.is_nan(z), 0.0, z)
    return tf.minimum(tf.maximum(z, _field(scales, "low")), _field(scales, "high"))


def _field(scales: Sequence[Scale], name: str, dtype: type = np.float32) -> np.ndarray:
    return np.array([getattr(scale, name) for scale in scales], dtype)


@keras.saving.register_keras_serializable(package="mldg_tf")
class RobustScaling(keras.layers.Layer):
    """Applies a `Scale`, given by its fields, to each entry of the last axis."""

    def __init__(self, scales: Sequence[Sequence[float]], **kwargs: Any):
        super().__init__(autocast=False, **kwargs)
        own = [Scale(*fields) for fields in scales]
        self.scales = lambda: own  # A closure keeps Keras from wrapping each for tracking.

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return bounded(deviations(x, self.scales()), self.scales())

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "scales": list(map(dataclasses.astuple, self.scales()))}
        return {key: value for key, value in config.items() if key != "autocast"}
