"""Gymnasium's spaces, as a policy network sees them."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from mldg_tf.errors import UserError


@dataclasses.dataclass(frozen=True)
class Actions:
    """`size` choices counted from `start`, or a box of `size` numbers within bounds.

    For `size` choices at once, `counts` and `starts` have an entry for each.
    """

    size: int
    start: int = 0
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    whole: bool = dataclasses.field(default=False, compare=False)  # A box of integers.
    counts: tuple[int, ...] | None = None
    starts: tuple[int, ...] | None = None

    @classmethod
    def of(cls, space: gymnasium.Space[Any]) -> Actions:
        if isinstance(space, gymnasium.spaces.Discrete):
            return cls(int(space.n), int(space.start))
        if isinstance(space, gymnasium.spaces.MultiDiscrete) and len(space.shape) == 1:
            counts, starts = tuple(space.nvec.tolist()), tuple(space.start.tolist())
            return cls(len(counts), counts=counts, starts=starts)
        if isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1 and space.is_bounded():
            low, high = tuple(space.low.tolist()), tuple(space.high.tolist())
            return cls(space.shape[0], 0, low, high, space.low.dtype.kind in "iu")
        raise UserError(
            f"Actions must be Discrete, or else MultiDiscrete or a bounded Box with one axis. "
            f"Received: {space}"
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Actions:
        """Reads `dataclasses.asdict` back, after JSON has made lists of its tuples."""
        fields: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in config.items()}
        return cls(**fields)

    @property
    def discrete(self) -> bool:
        return self.low is None

    @property
    def outputs(self) -> int:
        """A score for each choice, or the means and then the log deviations of a box."""
        return sum(self.counts or [self.size]) if self.discrete else 2 * self.size

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        """Maps the network's outputs [N, outputs] to the action without noise."""
        if self.counts:
            parts = tf.split(outputs, self.counts, axis=-1)
            return tf.stack([tf.argmax(part, -1, tf.int32) for part in parts], axis=-1)
        if self.discrete:
            return tf.argmax(outputs, axis=-1, output_type=tf.int32)
        return outputs[..., : self.size]

    def for_environment(self, action: tf.Tensor) -> tf.Tensor:
        """Maps an index, or numbers in which -1 and 1 stand for the bounds, into the space."""
        if self.discrete:
            return action + (self.starts or self.start)
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        action = low + (tf.cast(action, tf.float32) + 1) * (high - low) / 2
        # A bound that float32 cannot hold is rounded inwards.
        low = np.where(low < np.array(self.low), np.nextafter(low, high), low)
        high = np.where(high > np.array(self.high), np.nextafter(high, low), high)
        action = tf.clip_by_value(action, low, high)
        return tf.cast(tf.round(action), tf.int64) if self.whole else action
