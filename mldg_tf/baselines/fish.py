"""Fish: a first-order way to align the domains' gradients."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from mldg_tf.engine import private
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.stepped import Setting
from mldg_tf.models.supervised import SupervisedModel


@keras.saving.register_keras_serializable(package="mldg_tf")
class Fish(SupervisedModel):
    """Steps on each domain in turn, to theta~, then sets theta += epsilon (theta~ - theta).

    The compiled optimizer takes the inner steps and keeps its state between batches, as in
    DomainBed. The domains come in a random order, as in the paper. The logged loss is the mean
    over the inner steps.

    Reference: Shi et al., "Gradient Matching for Domain Generalization", 2022.
    """

    epsilon = Setting()
    search_space: ClassVar = {"epsilon": (0.1, 1.0)}
    least_domains = 2

    def __init__(self, network: keras.Model, *, epsilon: float = 0.5, **kwargs: Any):
        super().__init__(network, **kwargs)
        self.epsilon = epsilon

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        before = [tf.identity(variable.value) for variable in self.trainable_weights]
        counter = private.step_counter(self.optimizer)
        count = tf.identity(counter.value)
        for role, batch in enumerate(self.domain_batches(data)):
            counter.assign(count)  # A schedule moves on once for each step, not for each domain.
            loss = BatchLoss(self, batch, variables=(), role=role)
            with tf.GradientTape() as tape:
                value = loss()
            self.minimize(tape, value)
            logs = loss.commit()
        for variable, start in zip(self.trainable_weights, before, strict=True):
            variable.assign(start + self.setting("epsilon") * (variable.value - start))
        return logs
