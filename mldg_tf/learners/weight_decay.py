"""Weight decay whose strength can change without compiling the step again."""

import tensorflow as tf

from mldg_tf.engine.hooks import Callback


class WeightDecay(Callback):
    """After each step, shrinks the weights by `strength` times the learning rate, as AdamW does."""

    runs_in_step = True

    def __init__(self) -> None:
        super().__init__()
        self.strength = tf.Variable(0.0, trainable=False)

    def after_step(self) -> None:
        rate = tf.cast(self.model.optimizer.learning_rate, tf.float32)
        kept = tf.maximum(1 - self.strength * rate, 0)
        for variable in self.model.trainable_weights:
            variable.assign(variable.value * tf.cast(kept, variable.dtype))
