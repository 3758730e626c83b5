"""A learner on vectors that have first been transformed."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
from scipy import special

from mldg_tf import seeds
from mldg_tf.data.batching import sampling
from mldg_tf.data.batching.examples import Rows
from mldg_tf.learners import series
from mldg_tf.learners.base import Context, Settings, Wrapping
from mldg_tf.learners.methods import Method
from mldg_tf.learners.stock.base import Problem, Step, Steps
from mldg_tf.networks.fitted import Piecewise, Selecting, UnitLength, Widening
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.trained import Fitted

_KNOTS = 33
_ROWS_FOR_KNOTS = 20_000
_MOST_VALUES_IN_MEMORY = 2**26
# Networks of one width and one batch size share a compiled step, whatever the fold.
_WIDTH_STEP, _BATCH_SIZE = 32, 120
_DOMAINS_STEP = 4
_SMALL_BATCH = 64
_MOST_STEPS = 6_000


@dataclasses.dataclass(frozen=True)
class Prepared(Wrapping):
    """Feeds `learner` each feature's `ranks` as normal scores, and examples of `unit` length.

    A series is first described by a vector, if `describe` names a way in `series`.
    With a `view`, only that one of the sources' views is used.
    `noise` is the deviation of what is added to every training batch, which then needs twice the
    steps.
    """

    ranks: bool = False
    unit: bool = False
    noise: float = 0.0
    describe: str | None = None
    view: str | None = None
    settings: Settings = dataclasses.field(default_factory=dict)

    @property
    def identity(self) -> Any:
        return [
            self.learner.identity,
            dict(self.learner.settings),
            self.ranks,
            self.unit,
            self.noise,
            self.describe,
            *filter(None, [self.view]),
        ]

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        steps: list[Step] = []
        if self.view and self.view in sources.views:
            steps.append((Selecting, {"indices": sources.views[self.view].astype(np.int32)}))
        if self.describe:
            steps.append(series.BY_NAME[self.describe](*sources.shape))
        if self.ranks:
            sample = Problem.of(sources, seed, _ROWS_FOR_KNOTS).x
            steps.append(_to_normal_scores(Steps(steps, sources.shape).outputs(sample)))
        if self.unit:
            steps.append((UnitLength, {}))
        width = used = Steps(steps, sources.shape).outputs(sources.train.x[:1]).shape[1]
        if isinstance(self.learner, Method):
            width += -width % _WIDTH_STEP
            steps += [(Widening, {"zeros": np.zeros(width - used, np.float32)})] * (width > used)
            context = self._shortened(context, sources, settings)
        front, train = Steps(steps, sources.shape), sources.train
        x: Any = Rows(lambda rows: front.outputs(train.x[rows]), np.arange(len(train)))
        if len(train) * width <= _MOST_VALUES_IN_MEMORY:
            x = front.outputs(train.x)
        if self.noise:
            x = Rows(functools.partial(self._noisy, x, used, seed), np.arange(len(train)))
        inner = dataclasses.replace(sources, train=dataclasses.replace(train, x=x), shape=(width,))
        return _Chain(front, self.learner.fit(inner, settings, seed, context), sources.shape)

    def _shortened(self, context: Context, sources: Sources, settings: Settings) -> Context:
        recipe, defaults = context.start.recipe, context.start.defaults
        size = recipe.batch_size or _BATCH_SIZE
        least = max(defaults.least_steps, settings.get("least_steps", 0))
        usual = max(defaults.passes * len(sources.train) / size, least)
        steps = recipe.steps or int(min(usual * (2 if self.noise else 1), _MOST_STEPS))
        return _in_batches_of(size, context, sources).training_with(steps=steps)

    def _noisy(self, x: Any, used: int, seed: int, rows: np.ndarray) -> np.ndarray:
        batch = np.array(x[rows])
        random = seeds.generator(seed, "noise", int(rows @ np.arange(1, len(rows) + 1)))
        uniform = random.random((len(rows), used), np.float32) - np.float32(0.5)
        batch[:, :used] += np.float32(self.noise * 12**0.5) * uniform
        return batch


@dataclasses.dataclass(frozen=True)
class InSmallBatches(Wrapping):
    """For convolutions, whose steps cost in proportion to the batch."""

    settings: Settings = dataclasses.field(default_factory=dict)

    @property
    def identity(self) -> Any:
        return [self.learner.identity, dict(self.learner.settings), _SMALL_BATCH]

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        size = context.start.recipe.batch_size or _SMALL_BATCH
        return self.learner.fit(sources, settings, seed, _in_batches_of(size, context, sources))


def _in_batches_of(size: int, context: Context, sources: Sources) -> Context:
    """Rounds the number of domains in a batch down, so that most folds share a compiled step."""
    most = sampling.domains_in_batch(sources.domains_trained_on, None, size)
    domains = context.start.recipe.domains_per_batch or most - most % _DOMAINS_STEP or most
    return context.training_with(batch_size=size, domains_per_batch=domains)


def _to_normal_scores(x: np.ndarray) -> Step:
    """Maps quantiles to those of a normal distribution. Features of two values stay as they are."""
    knots = np.ascontiguousarray(np.quantile(x, np.linspace(0, 1, _KNOTS), axis=0).T, np.float32)
    two_valued = ((x == knots[:, 0]) | (x == knots[:, -1])).all(axis=0)
    # The extremes are single rows' values, which an export must not hold.
    knots[:, 0], knots[:, -1] = np.floor(10 * knots[:, 0]) / 10, np.ceil(10 * knots[:, -1]) / 10
    same = knots[:, :, None] == knots[:, None]
    values = (same @ special.ndtri((np.arange(_KNOTS) + 0.5) / _KNOTS) / same.sum(axis=2)).astype(
        np.float32
    )
    scores = Piecewise.apply(x, knots=knots, values=values).numpy()
    values = (values - scores.mean(axis=0)[:, None]) / np.maximum(scores.std(axis=0), 1e-3)[:, None]
    return Piecewise, {"knots": knots, "values": np.where(two_valued[:, None], knots, values)}


class _Chain(Fitted):
    def __init__(self, front: Fitted, back: Fitted, shape: tuple[int, ...]):
        self._front, self._back, self._shape = front, back, shape

    def outputs(self, x: Any) -> np.ndarray:
        return self._back.outputs(
            Rows(lambda rows: self._front.outputs(x[rows]), np.arange(len(x)))
        )

    def layer(self) -> keras.Layer:
        return keras.Sequential([keras.Input(self._shape), self._front.layer(), self._back.layer()])
