"""The hooks that this library's training loop adds to those of Keras."""

import keras

from mldg_tf.errors import UserError


class Callback(keras.callbacks.Callback):
    """Runs before Keras's own callbacks, so that they see what it adds to the logs."""

    runs_in_step = False  # Whether to compile `after_step` into the training step.
    runs_last = False  # Whether it runs after all other callbacks instead.

    def set_model(self, model: keras.Model) -> None:
        if not hasattr(model, "run_epochs"):
            raise UserError(
                f"{type(self).__name__} needs an mldg_tf model, such as MLDG or ERM. "
                f"Received: {type(model).__name__}"
            )
        super().set_model(model)

    def before_fit(self, model: keras.Model) -> None:
        """Called before `fit` reads its data."""

    def after_step(self) -> None:
        """TensorFlow operations to run after every step, however steps are grouped."""

    def on_epoch_trained(self, epoch: int) -> None:
        """Called after an epoch's last step, before validation."""
