"""Plain training on balanced batches: the baseline that differs from MLDG only in the step."""

from typing import Any

import keras
import tensorflow as tf

from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.supervised import SupervisedModel


@keras.saving.register_keras_serializable(package="mldg_tf")
class ERM(SupervisedModel):
    """Empirical risk minimisation: descends the mean loss over domains, each weighing the same.

    Args:
        network: Any Keras model. It is trained in place.
        seed: Fixes the batches and dropout. By default it follows `keras.utils.set_random_seed`.
    """

    runs_on_replicas = True

    def layout(self, batches: Any) -> Any:
        return batches.batch_size if type(self) is ERM else super().layout(batches)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        loss = BatchLoss(self, data, variables=())
        with tf.GradientTape() as tape:
            value = loss()
        self.minimize(tape, value)
        return loss.commit()
