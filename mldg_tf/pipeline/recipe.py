"""How every run of a study trains, whatever its method."""

import dataclasses
import math
from typing import Any

import keras

from mldg_tf.data.batching import sampling
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.formats.images import Images
from mldg_tf.errors import UserError, check_at_least, check_choice, check_range
from mldg_tf.networks import backbones, small, user
from mldg_tf.pipeline import metrics

CHECKPOINTS = 10
MOST_IMAGE_SIZE = 1024
MOST_MEMBERS = 32
MOST_BATCH_SIZE = 2**20
_SMALL_IMAGE_SIZE = 32
_MOST_STEPS = 20_000
# Passes over the data, the fewest steps, and checkpoints. A pretrained stage starts out trained,
# and validating it costs as much as dozens of steps.
_USUAL = (3, 500, CHECKPOINTS)
_LAST_STAGE = (1.5, 200, 2)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Keyword arguments of `mldg_tf.train` and `mldg_tf.compare`, and flags of the binaries.

    Attributes:
        backbone: "mlp", "cnn" or a pretrained image backbone. By default "dinov2-small" for
            images, "mlp" for tables and vectors, and "cnn" for other arrays.
        tune: How much of a pretrained backbone trains: "none", "last" or "all".
        image_size: The side that images are resized to.
        network: Your own: a .keras file, or a function `(input_shape, outputs) -> model`.
        keep_weights: Whether a .keras file's weights are kept, though they may know the target.
        steps: Training steps, rounded up to a multiple of the checkpoints. By default three
            passes, but from 500 to 20,000; with tune="last", 1.5 passes and at least 200.
        batch_size: The total. By default 32 for each domain in the batch, or 16 when tuning.
        domains_per_batch: By default all sources, up to 16.
        metric: What selects checkpoints and scores domains. By default accuracy or RMSE.
        class_weight: "balanced" weighs each class by the inverse of its share of the sources.
        validation_fraction: The share of each source kept for choosing the checkpoint.
        optimizer: "adam", or "sgd" with momentum 0.9.
        ensemble: How many networks train, each with its own seed. Their outputs are averaged.
    """

    backbone: str | None = None
    tune: str = "none"
    image_size: int | None = None
    network: Any = None
    keep_weights: bool = False
    steps: int | None = None
    batch_size: int | None = None
    domains_per_batch: int | None = None
    metric: str = ""
    class_weight: str | None = None
    validation_fraction: float = 0.1
    optimizer: str = "adam"
    ensemble: int = 1

    def for_dataset(self, dataset: Dataset) -> "Recipe":
        """Checks the settings, and fills in those that depend on the kind of data."""
        check_choice("`tune`", self.tune, ("none", "last", "all"))
        check_choice("`optimizer`", self.optimizer, ("adam", "sgd"))
        check_at_least(1, steps=self.steps)
        check_range(1, MOST_BATCH_SIZE, batch_size=self.batch_size)
        check_range(1, MOST_IMAGE_SIZE, image_size=self.image_size)
        check_range(1, MOST_MEMBERS, ensemble=self.ensemble)
        is_images = isinstance(dataset.inputs, Images)
        backbone = self.backbone
        if backbone is None and self.network is None:
            own = "dinov2-small" if is_images else "mlp" if dataset.inputs.ndim == 2 else "cnn"  # type: ignore[union-attr]
            backbone = dataset.suggested.get("backbone", own)
        recipe = dataclasses.replace(
            self, backbone=backbone, metric=metrics.checked(self.metric, dataset.is_regression)
        )
        if self.class_weight is not None:
            check_choice("`class_weight`", self.class_weight, ["balanced"])
        conflicts = {
            "Give `backbone` or `network`, not both.": self.backbone and self.network,
            "`keep_weights` needs `network`.": self.keep_weights and not self.network,
            "`tune` needs a pretrained backbone.": self.tune != "none" and not recipe.pretrained,
            "`class_weight` is for classification.": self.class_weight and dataset.is_regression,
            "`image_size` is for images.": self.image_size and not is_images,
            f"Without images, `backbone` is mlp or cnn. Received: {backbone!r}": recipe.pretrained
            and not is_images,
        }
        for message, found in conflicts.items():
            if found:
                raise UserError(message)
        if is_images and self.image_size is None:
            size = dataset.suggested.get("image_size", _SMALL_IMAGE_SIZE)
            size = (
                backbones.IMAGE_SIZE if recipe.pretrained else user_image_size(self.network) or size
            )
            recipe = dataclasses.replace(recipe, image_size=size)
        return recipe

    @property
    def pretrained(self) -> bool:
        return self.backbone is not None and self.backbone not in small.BUILDERS

    @property
    def learning_rate(self) -> float:
        if self.backbone in small.BUILDERS:
            return 5e-3
        return 5e-5 if self.tune != "none" else 1e-4 if self.keep_weights else 1e-3

    def make_optimizer(self) -> keras.optimizers.Optimizer:
        return (
            keras.optimizers.SGD(momentum=0.9)
            if self.optimizer == "sgd"
            else keras.optimizers.Adam()
        )

    def batch(self, num_sources: int) -> int:
        """The batch size, made a multiple of the domains in it so that all methods get the same."""
        domains = sampling.domains_in_batch(num_sources, self.domains_per_batch, self.batch_size)
        per_domain = 32 if self.tune == "none" else 16
        return domains * (self.batch_size // domains if self.batch_size else per_domain)

    def schedule(self, examples: int, batch_size: int) -> tuple[int, int]:
        """Returns the number of checkpoints, and the steps between them."""
        passes, least, checkpoints = _LAST_STAGE if self.tune == "last" else _USUAL
        steps = self.steps or min(max(passes * examples / batch_size, least), _MOST_STEPS)
        return min(checkpoints, int(steps)), math.ceil(steps / checkpoints)

    def as_dict(self) -> dict[str, Any]:
        network = getattr(self.network, "__qualname__", self.network)
        return {**vars(self), "network": network and str(network)}


def user_image_size(network: Any) -> int | None:
    """Returns the side of the images that a saved network takes, if it fixes one."""
    if network is None or callable(network):
        return None
    shape: Any = getattr(user.load(network), "input_shape", ())
    return shape[1] if len(shape) == 4 else None
