"""The denoising multi-task autoencoder."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from mldg_tf.data.batching.aligned import AlignedEpisodes, class_indices
from mldg_tf.data.batching.episodes import Episodes
from mldg_tf.data.batching.examples import Examples
from mldg_tf.errors import UserError
from mldg_tf.models.auxiliary import Parts, dense_by_domain
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.features import FeatureModel, flat_width
from mldg_tf.models.stepped import Setting


@keras.saving.register_keras_serializable(package="mldg_tf")
class DMTAE(FeatureModel):
    """The features descend mean_{s,t,i} msq(dec_t(enc(corrupt(x_si))) - x_ti), and see no labels.

    Row i has the same class in every domain, and `corrupt` zeroes a share `noise` of the input.
    The network's head is the classifier: it learns on the clean codes, and sends no gradient back.

    Our choices: the encoder is the network's own feature layers, in place of one sigmoid layer;
    decoders are linear and train together; the classifier trains alongside and not afterwards;
    rows are paired anew in every step, and a source that lacks a class sits out its pairs.

    Reference: Ghifary, Kleijn, Zhang and Balduzzi, "Domain Generalization for Object Recognition
    with Multi-task Autoencoders", 2015.
    """

    noise = Setting()
    search_space: ClassVar = {"noise": (1 / 3, 2.0)}
    needs_classes = needs_flat_inputs = True

    def __init__(self, network: keras.Model, *, noise: float = 0.3, **kwargs: Any):
        super().__init__(network, **kwargs)
        self.noise = noise

    def make_episodes(
        self, examples: Examples, batch_size: int, domains_per_batch: int | None
    ) -> Episodes:
        return AlignedEpisodes(
            examples, class_indices(examples.y, "DMTAE"), batch_size, domains_per_batch
        )

    def prepare(self, batch: Any) -> None:
        if "class" not in batch[0]:
            raise UserError("DMTAE pairs examples by class, so it needs arrays, not `episodes`.")
        super().prepare(batch)

    def measure(self, batch: Any) -> dict[str, Any]:
        return {**super().measure(batch), "inputs": flat_width(self, batch[0]["x"])}

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        parts.decoders = parts.add_dense_stack(sizes["domains"], sizes["features"], sizes["inputs"])

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        inputs, *rest = data
        x = tf.cast(inputs["x"], self.variable_dtype)
        draws = tf.random.stateless_uniform(x.shape, self.noise_seed(-1), dtype=x.dtype)
        corrupted = {"x": tf.where(draws < self.setting("noise"), tf.zeros_like(x), x)}
        loss = BatchLoss(self, data, variables=())
        with tf.GradientTape() as tape:
            value, _ = self.run_with_features(loss, detach=True)
            _, codes = self.run_with_features(BatchLoss(self, (corrupted, *rest), (), role=1))
            value += self.penalty(codes, data)
        self.minimize(tape, value)
        return loss.commit()

    def penalty(self, features: tf.Tensor, batch: Any) -> tf.Tensor:
        domains, examples, width = features.shape
        x = tf.reshape(tf.cast(batch[0]["x"], features.dtype), [domains, 1, examples, -1])
        every_code = tf.tile(tf.reshape(features, [1, -1, width]), [domains, 1, 1])
        rebuilt = dense_by_domain(self.parts.decoders, self.domain_ids(batch), every_code)
        errors = tf.reduce_mean(
            tf.square(tf.reshape(rebuilt, [domains, domains, examples, -1]) - x), -1
        )
        classes = self.by_domain(batch[0]["class"])
        paired = tf.cast(classes[:, None] == classes[None], errors.dtype)
        return tf.reduce_sum(paired * errors) / tf.reduce_sum(paired)
