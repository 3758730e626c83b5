"""`fit(x, y, domains=...)`, and the parts of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.batching import splits
from mldg_tf.data.batching.episodes import ArrayEpisodes, Episodes
from mldg_tf.data.batching.examples import Examples, strata_of
from mldg_tf.data.batching.weighting import ClassWeighted
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError
from mldg_tf.meta.derivatives import Weights
from mldg_tf.models import class_check
from mldg_tf.models.batch_loss import BatchLoss, scratch_scope
from mldg_tf.models.normalization import SourceStatistics
from mldg_tf.models.stepped import Fit, SteppedModel

_DEFAULT_BATCH_SIZE = 32


class SupervisedModel(SteppedModel):
    """A model whose `fit` takes a domain for each example."""

    @property
    def validation(self) -> Examples | None:
        """The validation examples of the `fit` in progress, if their domains are known."""
        return self.fitting.validation

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        *,
        domains: Any = None,
        validation_domains: Any = None,
        domains_per_batch: int | None = None,
    ) -> keras.callbacks.History:
        """Trains as `keras.Model.fit` does, on batches that are balanced over domains.

        Args:
            x: Arrays, nested as the network takes them, or `mldg_tf.data.episodes(...)`.
            domains: One name or number per example.
            validation_domains: The same for `validation_data`.
            batch_size: The total, shared equally among the batch's domains, and rounded down
                to a multiple of their number.
            domains_per_batch: By default all of them, up to 16.
            validation_split: A seeded fraction of each domain.
            shuffle: Must stay true: each domain is read in shuffled passes.

        The other arguments are those of Keras.
        """
        if not shuffle:
            raise UserError("Balanced batches are always shuffled. Received: shuffle=False")
        if class_weight is not None and sample_weight is not None:
            raise UserError("Give `class_weight` or `sample_weight`, not both.")
        self.before_fit(callbacks)
        if validation := _with_domains(validation_data, validation_domains):
            validation_data = validation.arrays()
        if isinstance(x, Episodes):
            _refuse_with_episodes(
                y=y,
                domains=domains,
                batch_size=batch_size,
                sample_weight=sample_weight,
                domains_per_batch=domains_per_batch,
                validation_split=validation_split or None,
            )
            episodes, examples = x, None
        else:
            examples = Examples.of(x, y, sample_weight, domains)
            if validation_split and validation_data is None:
                held = splits.validation_mask(
                    examples.domains, validation_split, self.seed, strata_of(examples.y)
                )
                validation, examples = examples.take(held), examples.take(~held)
                validation_data = validation.arrays()
            size = _DEFAULT_BATCH_SIZE if batch_size is None else batch_size
            episodes = self.make_episodes(examples, size, domains_per_batch)
        if class_weight is not None:
            episodes = ClassWeighted(episodes, class_weight)

        def validate(epoch: int, hooks: keras.callbacks.CallbackList) -> dict[str, Any]:
            if validation_data is None or not self.validates_after(epoch, validation_freq):
                return {}
            val_x, val_y, val_weight = keras.utils.unpack_x_y_sample_weight(validation_data)
            scores = self.evaluate(
                val_x,
                val_y,
                sample_weight=val_weight,
                batch_size=validation_batch_size or episodes.batch_size,
                steps=validation_steps,
                callbacks=hooks,
                return_dict=True,
            )
            return {f"val_{name}": score for name, score in scores.items()}

        return self.run_epochs(
            Fit(episodes, examples, validation),
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            initial_epoch=initial_epoch,
            callbacks=callbacks,
            verbose=verbose,
            validate=validate,
        )

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
        *,
        domains: Any = None,
        domains_per_batch: int | None = None,
    ) -> Any:
        """Takes one step. `domains` is as in `fit`."""
        if class_weight is not None and sample_weight is not None:
            raise UserError("Give `class_weight` or `sample_weight`, not both.")
        self.check_compiled()
        examples = Examples.of(x, y, sample_weight, domains)
        episodes = self.make_episodes(examples, len(examples), domains_per_batch)
        episodes = episodes if class_weight is None else ClassWeighted(episodes, class_weight)
        history = self.run_epochs(Fit(episodes, examples), steps_per_epoch=1, finishes=False)
        logs = {
            name: values[0] for name, values in history.history.items() if name not in self.measured
        }
        return logs if return_dict else self.in_metric_order(logs)

    def make_episodes(
        self, examples: Examples, batch_size: int, domains_per_batch: int | None
    ) -> Episodes:
        return ArrayEpisodes(examples, batch_size, domains_per_batch)

    def build_network(self, batch: Any) -> None:
        self(few_examples(batch)[0]["x"])

    def prepare(self, batch: Any) -> None:
        examples, names = self.fitting.examples, getattr(self.network, "output_names", ())
        if not self.is_prepared:
            predictions = self._first_outputs(few_examples(batch)[0]["x"])
            self._outputs = lambda: predictions  # A closure is hidden from Keras's tracking.
        class_check.check(self.loss, examples.y if examples else batch[1], self._outputs(), names)
        if not self.is_prepared:
            self._build_and_check(batch, self._outputs())
            self.is_prepared = True
        super().prepare(batch)

    def _first_outputs(self, x: Any) -> Any:
        try:
            return self(x)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if isinstance(error, UserError):
                raise
            hint = " Each set given to `episodes` must be unbatched." * (not self.fitting.examples)
            raise UserError(
                f"The network cannot take examples of shape {_shapes(x)}.{hint}"
            ) from error

    def _build_and_check(self, batch: Any, predictions: Any) -> None:
        inputs, y, weight = few_examples(batch)
        with scratch_scope(self):  # Builds the loss and the metrics, and updates nothing.
            try:
                self.compute_loss(inputs["x"], y, predictions, weight, training=False)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                raise UserError(
                    f"The labels do not suit the loss. For one example, the label has shape "
                    f"{_shapes(y)} and the network's output {_shapes(predictions)}. Classes that "
                    "are numbers need a sparse loss, and one-hot labels a categorical one."
                ) from error
            self.build_metrics(y, predictions)
        if not self.trainable_weights:
            raise UserError("The network has no trainable weights.")
        if self.distribute_strategy.num_replicas_in_sync > 1:
            self.check_loss_is_a_mean(batch, "Replicas")
        self.check_network(batch)

    def check_network(self, batch: Any) -> None:
        """Refuses, before training, a network that the method does not suit."""

    def check_loss_is_a_mean(self, batch: Any, needed_by: str) -> None:
        """Refuses a loss that is not the mean of its values on the parts of a batch."""
        inputs, y, weight = few_examples(batch)
        whole = (inputs["x"], y, self(inputs["x"]), weight)
        halves = [
            map_arrays(lambda a, i=i: a[i : i + 1], whole) for i in range(len(inputs["domain"]))
        ]
        with scratch_scope(self):
            together, *apart = (np.mean(self.compute_loss(*part)) for part in (whole, *halves))
        if abs(together - np.mean(apart)) > 1e-2 * abs(together):
            raise UserError(
                f"{needed_by} need a loss that is a mean over examples, as with Keras's default "
                "`reduction`."
            )

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        logs = super().test_step(data)
        # Keras reduces the logs of several workers along an axis, which scalars lack.
        across_workers = isinstance(
            self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy
        )
        return {name: value[None] for name, value in logs.items()} if across_workers else logs

    def by_domain(self, values: tf.Tensor) -> tf.Tensor:
        """Reshapes a batch's [examples, ...] to [domains, examples of each, ...]."""
        return tf.reshape(values, [-1, self.episodes.per_domain, *values.shape[1:]])

    def domain_ids(self, batch: Any) -> tf.Tensor:
        return batch[0]["domain"][:: self.episodes.per_domain]

    def domain_batches(self, batch: Any) -> list[Any]:
        each = self.episodes.per_domain
        starts = range(0, self.episodes.batch_size, each)
        return [map_arrays(lambda a, i=start: a[i : i + each], batch) for start in starts]

    def losses_with_own_weights(
        self, batch: Any, variables: Sequence[keras.Variable], stacked: Weights
    ) -> list[tuple[BatchLoss, tf.Tensor]]:
        """Evaluates each domain's loss at its own entry of weights stacked as [domains, ...]."""
        weights = zip(*map(tf.unstack, stacked), strict=True)
        parts = enumerate(self.domain_batches(batch), start=1)
        losses = [BatchLoss(self, part, variables, role) for role, part in parts]
        return [(loss, loss(own)) for loss, own in zip(losses, weights, strict=True)]

    def meta_split(self, batch: Any, num_meta_test: int) -> tuple[Any, Any]:
        cut = self.episodes.batch_size - num_meta_test * self.episodes.per_domain
        return map_arrays(lambda a: a[:cut], batch), map_arrays(lambda a: a[cut:], batch)

    def meta_losses(
        self, batch: Any, variables: Sequence[keras.Variable], num_meta_test: int = 1
    ) -> tuple[BatchLoss, BatchLoss]:
        """Returns F and G: the losses on a batch's first domains, and on its last."""
        train, test = self.meta_split(batch, num_meta_test)
        statistics = SourceStatistics(self.network)
        return (
            BatchLoss(self, train, variables, around=lambda _: statistics.recording()),
            BatchLoss(self, test, variables, role=1, around=statistics.applying),
        )


def few_examples(batch: Any) -> Any:
    """Returns the least of a batch that BatchNorm can work with, as tensors."""
    return map_arrays(lambda a: tf.convert_to_tensor(a[:2]), batch)


def _shapes(batch: Any) -> Any:
    return map_arrays(lambda a: str(a.shape[1:]), batch)


def _with_domains(validation_data: Any, domains: Any) -> Examples | None:
    if domains is None:
        return None
    if not isinstance(validation_data, tuple | list):
        raise UserError("`validation_domains` goes with `validation_data=(x, y)` as arrays.")
    x, y, weight = keras.utils.unpack_x_y_sample_weight(validation_data)
    return Examples.of(x, y, weight, domains)


def _refuse_with_episodes(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise UserError(f"`{name}` goes with arrays, not with `episodes(...)`.")
