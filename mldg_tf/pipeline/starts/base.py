"""What a source of networks has to say."""

import abc
import dataclasses
import math
from typing import Self

import keras
import numpy as np

from mldg_tf.data.batching import sampling
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds import Kind
from mldg_tf.networks.pixels import Framing
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.task import Task

CHECKPOINTS = 10
_MOST_STEPS = 20_000


@dataclasses.dataclass(frozen=True)
class Defaults:
    """How a network trains where the recipe does not say."""

    learning_rate: float
    per_domain: int = 32  # Examples of each domain in a batch.
    passes: float = 3
    least_steps: int = 500
    checkpoints: int = CHECKPOINTS
    warm_up: float = 0  # The share of the steps over which the rate rises.
    adapt: str | None = None  # The layer that MLDG's inner step moves, if not all.


class Start(abc.ABC):
    """Where the network that trains comes from, and what it has to be fed."""

    defaults: Defaults
    origin = "random"  # What a result says of the initial weights.
    fingerprint = ""  # Names the weights and the architecture, which a recipe only points to.
    trunk: keras.Model | None = None  # A frozen model that comes before the network.
    takes_raw_values = False
    is_light = False  # Whether runs are small enough to share the cores.

    def __init__(self, recipe: Recipe):
        self.recipe = recipe

    @classmethod
    @abc.abstractmethod
    def chosen(cls, recipe: Recipe, dataset: Dataset) -> Self | None:
        """Returns this start, with the recipe's image size filled in, if the recipe asks for it."""

    @abc.abstractmethod
    def network(self, shape: tuple[int, ...], task: Task) -> keras.Model:
        """Builds a network for examples of this shape."""

    @abc.abstractmethod
    def weights(self, network: keras.Model, sources: Sources, seed: int) -> list[np.ndarray]:
        """Returns the initial weights that a seed gives such a network."""

    @property
    def framing(self) -> Framing:
        """How an image becomes the network's input."""
        return Framing(self.recipe.image_size or 0)

    def stored(self, dataset: Dataset) -> Kind:
        """Returns the inputs after all work that no fold, seed or learner changes."""
        return dataset.kind.stored(dataset.digests, self.framing)

    def features(self, dataset: Dataset, stored: Kind) -> np.ndarray | None:
        """Returns what a pretrained network gives before it trains."""
        return None

    def task(self, labels: np.ndarray) -> Task:
        """Fits the class index or the target's scale, as the network's outputs need it."""
        return Task.fitted(labels, standardize=True)

    def batch_size(self, num_sources: int) -> int:
        """A multiple of the domains in a batch, so that all methods get the same."""
        asked, domains = self.recipe.batch_size, self._domains_in_batch(num_sources)
        return domains * (asked // domains if asked else self.defaults.per_domain)

    def num_meta_test(self, num_sources: int, share: float) -> int:
        return max(1, int(share * self._domains_in_batch(num_sources)))

    def _domains_in_batch(self, num_sources: int) -> int:
        recipe = self.recipe
        return sampling.domains_in_batch(num_sources, recipe.domains_per_batch, recipe.batch_size)

    def schedule(self, examples: int, batch_size: int, least_steps: float = 0) -> tuple[int, int]:
        """Returns the number of checkpoints, and the steps between them."""
        usual = self.defaults
        enough = max(usual.passes * examples / batch_size, usual.least_steps, least_steps)
        steps = self.recipe.steps or min(enough, _MOST_STEPS)
        return min(usual.checkpoints, int(steps)), math.ceil(steps / usual.checkpoints)


def sized(recipe: Recipe, dataset: Dataset, size: int | None = None) -> Recipe:
    """Gives images the size that the user asks for, or else the network, or else the data."""
    size = recipe.image_size or size or dataset.suggested.get("image_size", 32)
    return dataclasses.replace(recipe, image_size=size if dataset.kind.has_pixels else None)
