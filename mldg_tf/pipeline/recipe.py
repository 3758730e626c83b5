"""How every run of a study trains, whatever its method."""

import dataclasses
from typing import Any

import keras

from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import UserError, check_at_least, check_choice, check_range
from mldg_tf.networks import small
from mldg_tf.pipeline import metrics

MOST_IMAGE_SIZE = 1024
MOST_MEMBERS = 32
MOST_BATCH_SIZE = 2**20
_MOST_ADAPTED_CLASSES = 500
_TUNED = "dinov2-small"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Keyword arguments of `mldg_tf.train` and `mldg_tf.compare`, and flags of the binaries.

    Attributes:
        backbone: The network. mlp and cnn are small, and train from scratch. siglip, dinov2-small,
            dinov2-base, resnet18, resnet50, alexnet and keras-hub handles are pretrained on images.
            By default it is siglip for images (dinov2-small with `tune`), mlp for tables and
            vectors, and cnn for other arrays.
        tune: How much of a pretrained backbone trains: "none", "last" or "all".
        image_size: The side that images are resized to. By default 224, or 32 for mlp and cnn.
        precision: "float32" or "bfloat16", in which a frozen backbone computes its features. By
            default a transformer uses bfloat16 where the hardware has it.
        network: Your own network, as a .keras file. It gets new weights. In Python it can also be a
            function from the input shape and the number of outputs to a new model.
        keep_weights: Whether to keep the weights in that file. If they have seen a held-out domain,
            its score will be too high.
        steps: How many steps a network trains for. By default that is three passes over the data,
            but from 500 to 20,000 steps. With tune=last it is 1.5 passes, and at least 200 steps.
        batch_size: How many examples a batch has. By default it is 32 for each of its domains, or
            16 with `tune`.
        domains_per_batch: How many domains share a batch. By default all sources, up to 16.
        metric: The score by which models are chosen and domains are judged: accuracy,
            balanced_accuracy, auroc, macro_f1, mae or rmse. By default it is accuracy or rmse.
        class_weight: "balanced" weighs each class by the inverse of its share of the sources.
        validation_fraction: The share of each source that is kept out of a network's training, to
            choose where it stops. By default it is 0.1.
        optimizer: "adam" (the default), or "sgd" with momentum 0.9.
        ensemble: How many networks train, each with its own seed. Their outputs are averaged.
        threshold: With two classes, the probability from which the second is the answer.
        adaptable: Whether to prepare the model for the adapt command, and to estimate what adapting
            would gain at a new site.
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
    threshold: float | None = None
    adaptable: bool = False
    precision: str | None = None
    forward: bool = False  # Whether a fold trains only on the periods before it. `folds` sets it.

    def for_dataset(self, dataset: Dataset) -> Recipe:
        """Checks the settings, and fills in those that depend on the kind of data."""
        check_choice("`tune`", self.tune, ("none", "last", "all"))
        check_choice("`optimizer`", self.optimizer, ("adam", "sgd"))
        check_at_least(1, steps=self.steps)
        check_range(1, MOST_BATCH_SIZE, batch_size=self.batch_size)
        check_range(1, MOST_IMAGE_SIZE, image_size=self.image_size)
        check_range(1, MOST_MEMBERS, ensemble=self.ensemble)
        is_images, backbone = dataset.kind.has_pixels, self.backbone
        if backbone is None and self.network is None:
            usual = _TUNED if is_images and self.tune != "none" else dataset.kind.default_backbone
            backbone = dataset.suggested.get("backbone", usual)
        if self.precision is not None:
            check_choice("`precision`", self.precision, ("float32", "bfloat16"))
        recipe = dataclasses.replace(
            self, backbone=backbone, metric=metrics.checked(self.metric, dataset.is_regression)
        )
        if self.class_weight is not None:
            check_choice("`class_weight`", self.class_weight, ["balanced"])
        two_classes = not dataset.is_regression and self.threshold and len(set(dataset.labels)) == 2
        if self.threshold is not None and not (two_classes and 0 < self.threshold < 1):
            raise UserError(
                "`threshold` needs two classes, and must lie between 0 and 1. "
                f"Received: threshold={self.threshold}"
            )
        conflicts = {
            "Give `backbone` or `network`, not both.": self.backbone and self.network,
            "`keep_weights` needs `network`.": self.keep_weights and not self.network,
            "`tune` needs a pretrained backbone.": self.tune != "none" and not recipe.pretrained,
            "`precision` is for a pretrained backbone.": self.precision and not recipe.pretrained,
            "`class_weight` is for classification.": self.class_weight and dataset.is_regression,
            "`adaptable` needs a frozen backbone, so it takes no `tune`.": self.adaptable
            and self.tune != "none",
            "`adaptable` needs two real domains, and takes no `make_domains`.": self.adaptable
            and (dataset.options.make_domains or len(dataset.rows) < 2),
            f"`adaptable` takes at most {_MOST_ADAPTED_CLASSES} classes.": self.adaptable
            and not dataset.is_regression
            and len(set(dataset.labels)) > _MOST_ADAPTED_CLASSES,
            "`image_size` is for images.": self.image_size and not is_images,
            f"Without images, `backbone` is mlp or cnn. Received: {backbone!r}": recipe.pretrained
            and not is_images,
        }
        for message, found in conflicts.items():
            if found:
                raise UserError(message)
        return recipe

    @property
    def pretrained(self) -> bool:
        return self.backbone is not None and self.backbone not in small.BUILDERS

    def make_optimizer(self, longest_gradient: float | None) -> keras.optimizers.Optimizer:
        if self.optimizer == "sgd":
            return keras.optimizers.SGD(momentum=0.9, global_clipnorm=longest_gradient)
        return keras.optimizers.Adam(global_clipnorm=longest_gradient)

    def as_dict(self) -> dict[str, Any]:
        network = getattr(self.network, "__qualname__", self.network)
        return {**vars(self), "network": network and str(network)}
