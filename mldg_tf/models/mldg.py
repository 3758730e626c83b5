"""MLDG for supervised learning."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from mldg_tf.engine import replicas
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError, check_at_least, listing
from mldg_tf.meta import low_rank
from mldg_tf.meta.derivatives import Weights, value_and_grad
from mldg_tf.meta.micro_batching import MicroBatched
from mldg_tf.meta.objectives import get_objective
from mldg_tf.models import diagnosis, measuring
from mldg_tf.models.batch_loss import BatchLoss, plain_dense_layers
from mldg_tf.models.meta_learner import MetaLearner
from mldg_tf.models.normalization import live_batch_norms
from mldg_tf.models.supervised import SupervisedModel, few_examples

_SCALES = ("alpha_scale", "beta_scale")
_MILDEST_STRONG_SCALE = 10


def is_strong(settings: Mapping[str, Any]) -> bool:
    return any(settings.get(name, 1) > _MILDEST_STRONG_SCALE for name in _SCALES)


@keras.saving.register_keras_serializable(package="mldg_tf")
class MLDG(MetaLearner, SupervisedModel):
    """Meta-learning for domain generalization (https://arxiv.org/abs/1710.03463).

    Each step splits the batch's domains into meta-train and meta-test parts with losses F and G,
    sets theta' = theta - alpha F'(theta), and descends the variant's objective:

        vanilla   F(theta) + beta G(theta')
        gc        F(theta) + beta G(theta) - beta alpha cos(F'(theta), G'(theta))
        gn        F(theta) + beta |G'(theta')|^2

    Args:
        network: Any Keras model. It is trained in place.
        variant: "vanilla", "gc", "gn", or a name given to `mldg_tf.meta.register_objective`.
        alpha: The size of the inner step, which is MLDG's trial step on some of the sources. By
            default it is measured from the gradients as training goes, and logged.
        beta: How much the loss on the other sources counts. By default it is measured too.
        alpha_scale: Multiplies a measured alpha. If either scale is over 10, alpha and beta are
            measured only at the start.
        beta_scale: Multiplies a measured beta.
        num_meta_test (int): How many of a batch's domains judge the inner step. These are the
            meta-test domains, which the paper counts as V. The default is 1.
        second_order (bool): Whether to use exact second derivatives, as by default. Only "vanilla"
            can do without.
        inner_steps (int): How many inner steps are taken. The default is 1.
        adapt (Sequence): The layers that the inner step moves, or their names. By default it moves
            all.
        micro_batch_size: The most examples that pass through the network at once. The update is
            the same, in less memory and more time.
        seed: Fixes the batches, the splits and dropout. By default it follows
            `keras.utils.set_random_seed`.

    >>> network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    >>> model = MLDG(network, variant="gn")
    >>> model.compile(optimizer="adam", loss="mse")
    >>> history = model.fit([[0.0], [1.0]], [0.0, 2.0], domains=["a", "b"], verbose=0)
    >>> sorted(history.history)
    ['alpha', 'beta', 'loss', 'meta_objective']
    """

    runs_on_replicas = True
    search_space: ClassVar = dict.fromkeys(("alpha", "beta", *_SCALES), (0.1, 10.0))

    def __init__(
        self,
        network: keras.Model,
        variant: str = "vanilla",
        alpha: float | None = None,
        beta: float | None = None,
        *args: Any,
        alpha_scale: float = 1.0,
        beta_scale: float = 1.0,
        micro_batch_size: int | None = None,
        **kwargs: Any,
    ):
        check_at_least(0, alpha_scale=alpha_scale, beta_scale=beta_scale)
        check_at_least(1, micro_batch_size=micro_batch_size)
        super().__init__(network, variant, alpha, beta, *args, **kwargs)
        self.alpha_scale, self.beta_scale = alpha_scale, beta_scale
        self.micro_batch_size = micro_batch_size
        if get_objective(variant).suited:
            given = {"alpha": alpha, "beta": beta}
            self.measured = frozenset(name for name, value in given.items() if value is None)

    @classmethod
    def default_settings(cls, **options: Any) -> dict[str, Any]:
        if get_objective(options.get("variant", "vanilla")).suited:
            return {"alpha": None, "beta": None, **dict.fromkeys(_SCALES, 1.0)}
        return super().default_settings(**options)

    def get_config(self) -> dict[str, Any]:
        scales = {name: getattr(self, name) for name in _SCALES if getattr(self, name) != 1}
        return {**super().get_config(), **scales, "micro_batch_size": self.micro_batch_size}

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        self._measurer = measuring.Measurer()

    def layout(self, batches: Any) -> Any:
        """The step depends on the domains in a batch, and not on how many others there are."""
        if type(self) is not MLDG:
            return super().layout(batches)
        return batches.domains_per_batch, batches.per_domain, self.num_meta_test

    def adjust(self, step: int) -> int:
        objective, measurer = get_objective(self.variant), self._measurer
        if not (self.measured and objective.suited):
            return super().adjust(step)
        problem = (self.episodes.names, self.episodes.layout, *map(id, self.adapted_variables()))
        is_new = measurer.problem != problem and not self.compiled_as.restored
        measurer.problem, self.compiled_as.restored = problem, False
        # A strong step flattens the loss, so measuring again would lengthen it without end.
        repeats = step == 0 or not is_strong({name: getattr(self, name) for name in _SCALES})
        if is_new or (repeats and measuring.steps_until_due(step) == 0):
            if scales := measuring.scales(self, measurer.traced, step):
                alpha, beta = objective.suited(scales)
                self._assign_measured(alpha=alpha * self.alpha_scale, beta=beta * self.beta_scale)
            elif step == 0:  # Nothing of an earlier run may stay.
                self._assign_measured(alpha=objective.alpha, beta=objective.beta)
        return 1 + measuring.steps_until_due(step + 1)

    def _assign_measured(self, **values: float) -> None:
        for name in self.measured:
            self.setting_variables[name].assign(values[name])

    def check_network(self, batch: Any) -> None:
        variables = self.adapted_variables()
        if self.micro_batch_size:
            if live := live_batch_norms(self.network):
                raise UserError(
                    "`micro_batch_size` needs examples that do not affect each other. Freeze these "
                    f"BatchNorm layers with trainable=False: {listing(a.name for a in live)}"
                )
            self.check_loss_is_a_mean(batch, "Micro-batches")
        if self.second_order:
            diagnosis.check_second_order(self, few_examples(batch), variables)

    def meta_losses(
        self, batch: Any, variables: Sequence[keras.Variable], num_meta_test: int = 1
    ) -> tuple[Any, Any]:
        if not self.micro_batch_size:
            return super().meta_losses(batch, variables, num_meta_test)
        train, test = self.meta_split(batch, num_meta_test)
        size = self.micro_batch_size
        return (
            self.micro_batched(train, variables, size, role=0),
            self.micro_batched(test, variables, size, role=1),
        )

    def inner_weights(self, variables: Sequence[keras.Variable]) -> Weights:
        weights = super().inner_weights(variables)
        if self.micro_batch_size or self.inner_steps > 1 or replicas.count() > 1:
            return weights
        dense = plain_dense_layers(self.network)
        test = self.num_meta_test * self.episodes.per_domain
        sizes = self.episodes.batch_size - test, test, self.variant

        def pays(variable: keras.Variable) -> bool:
            built = dense[id(variable)].get_build_config() if id(variable) in dense else None
            on_vectors = len((built or {}).get("input_shape", ())) == 2
            return on_vectors and low_rank.pays(variable.shape, *sizes)

        return [
            low_rank.Kernel(w) if pays(v) else w for v, w in zip(variables, weights, strict=True)
        ]

    def commit(self, train_loss: Any) -> dict[str, tf.Tensor]:
        # Each micro-batch has committed itself, while its predictions were at hand.
        return self.get_metrics_result() if self.micro_batch_size else train_loss.commit()

    def micro_batched(
        self, batch: Any, variables: Sequence[keras.Variable], most: int, role: int
    ) -> MicroBatched:
        """Returns the loss on a batch, in equal parts. With role 0, each part commits itself."""
        total = batch[0]["domain"].shape[0]
        size = max(n for n in range(1, min(total, most) + 1) if total % n == 0)
        parts = map_arrays(lambda a: tf.reshape(a, [-1, size, *a.shape[1:]]), batch)
        others = [v for v in self.network.trainable_weights if id(v) not in map(id, variables)]

        def part(index: tf.Tensor) -> BatchLoss:
            own = map_arrays(lambda a: tf.gather(a, index), parts)
            return BatchLoss(self, own, [*variables, *others], role=2 * index + role)

        return MicroBatched(
            part,
            total // size,
            [tf.identity(variable.value) for variable in others],
            functools.partial(value_and_grad, scale=self.optimizer.scale_loss(1.0)),
            after_first=None if role else BatchLoss.commit,
        )
