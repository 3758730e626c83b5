"""Domain separation networks, with a private encoder for each source."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from mldg_tf.baselines import dann
from mldg_tf.models.auxiliary import Parts, dense_by_domain
from mldg_tf.models.features import FeatureModel, flat_width
from mldg_tf.models.stepped import Setting


@keras.saving.register_keras_serializable(package="mldg_tf")
class DSN(FeatureModel):
    """Descends L + reconstruction L_rec + difference L_diff + similarity L_sim.

    The network's features are the shared code c. Each source has a private code p, and one
    decoder rebuilds the input from c + p. L_rec is the error's variance within an example, L_diff
    the mean squared entry of P'C after centring and scaling rows, and L_sim the DANN loss on c.

    The paper has one source and one target; the form for several sources is our reading. So are
    the private encoders and the decoder, each one dense layer, and the ramp of DANN in place of a
    late start for L_sim.

    Reference: Bousmalis et al., "Domain Separation Networks", 2016.
    """

    reconstruction = Setting()
    difference = Setting()
    similarity = Setting()
    search_space: ClassVar = dict.fromkeys(
        ("reconstruction", "difference", "similarity"), (0.1, 10.0)
    )
    needs_flat_inputs = True

    def __init__(
        self,
        network: keras.Model,
        *,
        reconstruction: float = 0.01,
        difference: float = 0.075,
        similarity: float = 0.25,
        **kwargs: Any,
    ):
        super().__init__(network, **kwargs)
        self.reconstruction = reconstruction
        self.difference = difference
        self.similarity = similarity

    def measure(self, batch: Any) -> dict[str, Any]:
        return {**super().measure(batch), "inputs": flat_width(self, batch[0]["x"])}

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        parts.private = parts.add_dense_stack(sizes["domains"], sizes["inputs"], sizes["features"])
        parts.decoder = keras.layers.Dense(sizes["inputs"])
        parts.decoder.build((None, sizes["features"]))
        parts.domain_head = dann.domain_head(sizes["features"], (100,), sizes["domains"])

    def penalty(self, features: tf.Tensor, batch: Any) -> tf.Tensor:
        x = tf.reshape(tf.cast(batch[0]["x"], features.dtype), [*features.shape[:2], -1])
        private = tf.nn.relu(dense_by_domain(self.parts.private, self.domain_ids(batch), x))
        error = tf.cast(self.parts.decoder(features + private), x.dtype) - x
        ramp = tf.tanh(5 * self.progress())
        terms = {
            "reconstruction": tf.reduce_mean(tf.math.reduce_variance(error, axis=-1)),
            "difference": overlap(private, features),
            "similarity": dann.adversarial_loss(
                self.parts.domain_head, features, batch[0]["domain"], ramp
            ),
        }
        return tf.add_n([self.setting(name) * term for name, term in terms.items()])


def overlap(private: tf.Tensor, shared: tf.Tensor) -> tf.Tensor:
    """Maps two codes [domains, examples, F] to L_diff."""
    p, c = (
        tf.math.l2_normalize(z - tf.reduce_mean(z, 1, keepdims=True), -1) for z in (private, shared)
    )
    return tf.reduce_mean(tf.square(tf.matmul(p, c, transpose_a=True)))
