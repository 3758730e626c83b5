"""One model for each source, and a choice among them for each input."""

from typing import Any

import keras
import tensorflow as tf

from mldg_tf.baselines.dann import domain_head
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError
from mldg_tf.models.auxiliary import Parts, WithParts
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.features import flat_width
from mldg_tf.models.supervised import SupervisedModel
from mldg_tf.networks.user import cloned


@keras.saving.register_keras_serializable(package="mldg_tf")
class PerSource(WithParts, SupervisedModel):
    """Copy s of the network descends L_s alone. An input goes to the source that it resembles.

    A domain classifier with one hidden layer makes that choice from the input, so it needs no
    target data. This stands for the exemplar methods that the MLDG paper cites, which select per
    input too. `network` is the first source's copy, and `predictor()` is the whole model.

    Reference: Xu, Li, Niu and Xu, "Exploiting Low-Rank Structure from Latent Domains for Domain
    Generalization", 2014.
    """

    least_domains = 2
    needs_flat_inputs = True

    def measure(self, batch: Any) -> dict[str, Any]:
        x = batch[0]["x"]
        return {**super().measure(batch), "inputs": flat_width(self, x), "shape": list(x.shape[1:])}

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        # Each is cloned from the last: while loading, Keras makes two clones of one model one.
        models = [self.network]
        for index in range(1, sizes["domains"]):
            models.append(cloned(models[-1]))
            models[-1].name = f"source_{index}"
            models[-1].set_weights(self.network.get_weights())
        parts.copies = models[1:]
        parts.router = domain_head(sizes["inputs"], (64,), sizes["domains"])

    def prepare(self, batch: Any) -> None:
        if self.episodes.domains_per_batch < len(self.episodes.names):
            raise UserError("PerSource needs every domain in each batch. Raise domains_per_batch.")
        super().prepare(batch)

    def build_network(self, batch: Any) -> None:
        flat_width(self, batch[0]["x"])
        self.network(batch[0]["x"][:2])

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not self.sizes:
            return self.network(inputs, training=training)
        ops = keras.ops
        outputs = ops.stack([model(inputs) for model in (self.network, *self.parts.copies)], axis=1)
        chosen = ops.argmax(
            self.parts.router(ops.reshape(inputs, (-1, self.sizes["inputs"]))), axis=1
        )
        return ops.einsum(
            "ns,ns...->n...",
            ops.one_hot(chosen, self.sizes["domains"], dtype=outputs.dtype),
            outputs,
        )

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        order = tf.argsort(self.domain_ids(data))
        data = map_arrays(lambda a: tf.reshape(tf.gather(self.by_domain(a), order), a.shape), data)
        models = (self.network, *self.parts.copies)
        pairs = zip(models, self.domain_batches(data), strict=True)
        losses = [BatchLoss(self, batch, variables=(), forward=model) for model, batch in pairs]
        with tf.GradientTape() as tape:
            logits = self.parts.router(tf.reshape(data[0]["x"], [self.episodes.batch_size, -1]))
            routing = tf.nn.sparse_softmax_cross_entropy_with_logits(data[0]["domain"], logits)
            value = tf.add_n([loss() for loss in losses]) + tf.reduce_mean(
                tf.cast(routing, self.variable_dtype)
            )
        self.minimize(tape, value)
        return [loss.commit() for loss in losses][-1]

    def predictor(self) -> keras.Model:
        return self.traced_predictor()
