"""What the learners without gradient steps share."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.data.batching import splits
from mldg_tf.data.batching.examples import chunked, equal_weights
from mldg_tf.errors import UserError, check_at_least, check_choice
from mldg_tf.learners.base import Context, Learner, Settings
from mldg_tf.networks.fitted import ArrayLayer
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.task import Task
from mldg_tf.pipeline.trained import Fitted

Step = tuple[type[ArrayLayer], Mapping[str, np.ndarray]]
_MOST_VALUES = 2**27


@dataclasses.dataclass(frozen=True)
class Problem:
    """Vectors, class indices or scaled values, and weights under which all domains count alike."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    task: Task

    @classmethod
    def of(cls, sources: Sources, seed: int, most_rows: int) -> Problem:
        """Past `most_rows`, or what memory holds, the largest domains are sampled."""
        train, most = sources.train, min(most_rows, _MOST_VALUES // int(np.prod(sources.shape)))
        codes = pd.factorize(train.domains)[0]
        rows = splits.evenly(codes, max(most, 2000), seed)
        x = np.empty((len(rows), *sources.shape), np.float32)
        for part in chunked(np.arange(len(rows)), sources.shape):
            x[part] = train.x[rows[part]]
        weights = equal_weights(
            codes[rows], None if train.sample_weight is None else train.sample_weight[rows]
        )
        return cls(x.reshape(len(x), -1), train.y[rows].ravel(), weights, sources.task)

    def spread(self, array: np.ndarray, rest: float = 0.0) -> np.ndarray:
        """Widens a last axis over the classes that occur here to all classes."""
        if self.task.classes is None:
            return array
        whole = np.full((*array.shape[:-1], self.task.outputs), rest, array.dtype)
        whole[..., np.unique(self.y)] = array
        return whole


class Steps(Fitted):
    """Layers of arrays, one after another."""

    def __init__(self, steps: Sequence[Step], shape: tuple[int, ...]):
        self._steps, self._shape = steps, shape

    def outputs(self, x: Any) -> np.ndarray:
        def apply(part: np.ndarray) -> tf.Tensor:
            value = tf.constant(part.reshape(len(part), -1), tf.float32)
            for kind, arrays in self._steps:
                value = kind.apply(value, **{name: tf.constant(a) for name, a in arrays.items()})
            return value

        return np.concatenate([apply(x[rows]) for rows in chunked(np.arange(len(x)), self._shape)])

    def layer(self) -> keras.Layer:
        layers = (kind.holding(arrays) for kind, arrays in self._steps)
        return keras.Sequential([keras.Input(self._shape), keras.layers.Flatten(), *layers])


@dataclasses.dataclass(frozen=True)
class Stock(Learner):
    """A subclass gives its `usual` settings, and fits `steps` to a problem."""

    usual: ClassVar[Mapping[str, float]] = {}
    most_rows: ClassVar[int] = 300_000
    settings: Settings = dataclasses.field(default_factory=dict)

    @abc.abstractmethod
    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]: ...

    @property
    def identity(self) -> Any:
        return [type(self).__name__, {k: v for k, v in vars(self).items() if k != "settings"}]

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        for name, value in self.settings.items():
            if not self.usual:
                raise UserError(f"{type(self).__name__} has no settings. Received: {name}")
            check_choice(f"A setting of {type(self).__name__}", name, self.usual)
            check_at_least(0, **{name: value})
        return {**self.usual, **self.settings}

    def check(self, recipe: Recipe, regression: bool, sources: Sequence[Sequence[str]]) -> None:
        if recipe.tune != "none":
            raise UserError(f"{type(self).__name__} trains no network, so it needs tune=none.")

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        problem = Problem.of(sources, seed, self.most_rows)
        fitted = Steps(self.steps(problem, settings, seeds.derive(seed, "stock")), sources.shape)
        if sources.validation is not None:
            fitted.validated = fitted.outputs(sources.validation.x)
        return fitted
