"""MLDG's step within one source, so that a few labels of a new site go a long way."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.batching.examples import Examples
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError, check_at_least
from mldg_tf.meta.derivatives import descend, value_and_grad
from mldg_tf.models import diagnosis
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.meta_learner import MetaLearner
from mldg_tf.models.supervised import SupervisedModel, few_examples

_ALPHA = 0.02
_MOST_DOMAINS = 4  # In one step. Each needs a theta' of its own.


@keras.saving.register_keras_serializable(package="mldg_tf")
class MAML(MetaLearner, SupervisedModel):
    """Descends F(theta) + beta G(theta'), where F and G are on two halves of one source's rows.

    A step takes the mean over up to four of its batch's domains. The paper has no F(theta), which
    here keeps the network useful before it is adapted. `alpha` and `beta` are not measured, and the
    other arguments are those of `MLDG`.

    Reference: Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning", arXiv 1703.03400.
    """

    least_domains: ClassVar = 1

    def __init__(self, network: keras.Model, *, alpha: float = _ALPHA, **kwargs: Any):
        super().__init__(network, alpha=alpha, **kwargs)

    @classmethod
    def default_settings(cls, **options: Any) -> dict[str, Any]:
        return {**super().default_settings(**options), "alpha": _ALPHA}

    def check_split(self) -> None:
        if self.episodes.per_domain < 2:
            raise UserError("MAML needs two examples of each domain in a batch. Raise batch_size.")

    def tasks(self, batch: Any) -> list[Any]:
        return self.domain_batches(batch)[:_MOST_DOMAINS]

    def meta_split(self, batch: Any, num_meta_test: int) -> tuple[Any, Any]:
        half = self.episodes.per_domain // 2
        return map_arrays(lambda a: a[:half], batch), map_arrays(lambda a: a[half:], batch)

    def check_network(self, batch: Any) -> None:
        if self.second_order:
            diagnosis.check_second_order(self, few_examples(batch), self.adapted_variables())

    def adapted(self, x: Any, y: Any, steps: int | None = None) -> keras.Model:
        """Returns a copy of the network after inner steps on these rows of a new site.

        By default it takes the `inner_steps` that it trained for.
        """
        check_at_least(1, steps=steps)
        self.check_compiled()
        x, y, _ = map_arrays(tf.convert_to_tensor, Examples.of(x, y, None, None).arrays())
        variables = self.adapted_variables()
        loss, weights = BatchLoss(self, ({"x": x}, y), variables), [v.value for v in variables]
        for _ in range(steps or self.inner_steps):
            weights = list(map(tf.identity, weights))
            weights = descend(weights, value_and_grad(loss, weights)[1], self.setting("alpha"))
        if not all(np.isfinite(w).all() for w in weights):
            raise UserError("The inner steps diverged. Take fewer, or lower alpha.")
        moved = dict(zip(map(id, variables), weights, strict=True))
        copy = keras.models.clone_model(self.network)
        copy.set_weights([moved.get(id(v), v.value).numpy() for v in self.network.weights])
        return copy
