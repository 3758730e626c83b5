"""Whether the domains pull the weights the same way."""

from typing import Any

import numpy as np
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.engine.hooks import Callback
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError, check_at_least
from mldg_tf.meta.derivatives import cosine, dot, value_and_grad


class GradientAlignment(Callback):
    """Measures F' and G' after each epoch, on fresh splits. Training is not affected.

    It logs the means of `grad_cosine`, `meta_train_grad_norm` and `meta_test_grad_norm`. For a
    model with an inner step it adds `inner_gain`, G(theta) - G(theta'), which is positive when
    that step helps on the meta-test domains. These are training figures: they are no evidence
    about a domain that training never saw.

    Args:
        batches: How many batches to average over.
    """

    def __init__(self, batches: int = 8):
        super().__init__()
        check_at_least(1, batches=batches)
        self.batches = batches

    def on_train_begin(self, logs: Any = None) -> None:
        if self.model.episodes.domains_per_batch < 2:
            raise UserError("GradientAlignment needs at least two domains in a batch.")
        batch = map_arrays(lambda a: tf.constant(a[0]), self.model.episodes.sample(0, 1))
        self._measure = tf.function(self._alignment, autograph=False).get_concrete_function(batch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seed = seeds.derive(self.model.seed, "alignment", epoch)
        block = self.model.episodes.sample(seed, self.batches)
        measured = [
            self._measure(map_arrays(lambda a, i=i: tf.convert_to_tensor(a[i]), block))
            for i in range(self.batches)
        ]
        logs.update({name: float(np.mean([m[name] for m in measured])) for name in measured[0]})

    def _alignment(self, batch: Any) -> dict[str, tf.Tensor]:
        problem = self.model.meta_problem(batch) if hasattr(self.model, "meta_problem") else None
        if problem is None:
            variables = self.model.network.trainable_weights
            train_loss, test_loss = self.model.meta_losses(batch, variables)
            weights = [tf.identity(variable.value) for variable in variables]
        else:
            train_loss, test_loss, weights = problem.train_loss, problem.test_loss, problem.weights
        _, f_grads = value_and_grad(train_loss, weights)
        g, g_grads = value_and_grad(test_loss, weights)
        return {
            "grad_cosine": cosine(f_grads, g_grads),
            "meta_train_grad_norm": tf.sqrt(dot(f_grads, f_grads)),
            "meta_test_grad_norm": tf.sqrt(dot(g_grads, g_grads)),
            **({"inner_gain": g - test_loss(problem.adapt()[1])} if problem else {}),
        }
