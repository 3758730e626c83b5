"""A frozen pretrained BERT, as a layer from raw strings to one vector each."""

import functools
import os
from typing import Any, Self

import keras
import tensorflow as tf

from mldg_tf.errors import UserError, cause_of

HANDLES = {
    "e5-small": "hf://intfloat/e5-small-v2",
    "minilm": "hf://sentence-transformers/all-MiniLM-L6-v2",
}
_E5_PREFIX = "query: "  # The E5 models were trained with it before every text.
_TOKENS_AT_ONCE = 2048
_MOST_CHARACTERS = 10_000  # Far more than the 512 tokens that BERT reads.


@keras.saving.register_keras_serializable(package="mldg_tf")
class Sentences(keras.layers.Layer):
    """Maps texts [N] to the mean of their tokens' outputs [N, width], of length 1."""

    def __init__(self, tokenizer: Any, backbone: keras.Model, prefix: str = "", **kwargs: Any):
        super().__init__(**{**kwargs, "autocast": False, "trainable": False})
        self.tokenizer, self.backbone, self.prefix = tokenizer, backbone, prefix
        self.width, self.built = backbone.hidden_dim, True

    def call(self, texts: tf.Tensor) -> tf.Tensor:
        texts, index = tf.unique(texts)
        tokens = self._tokens(texts)
        order = tf.argsort(tokens.row_lengths(), direction="DESCENDING", stable=True)
        tokens, count = tf.gather(tokens, order), tf.size(order)

        # Texts of like length go together, so that little work is spent on padding.
        def batch(start: tf.Tensor, parts: tf.TensorArray) -> Any:
            end = start + tf.maximum(_TOKENS_AT_ONCE // tf.size(tokens[start]), 1)
            return end, parts.write(parts.size(), self._pooled(tokens[start:end]))

        shape = [None, self.width]
        parts = tf.TensorArray(tf.float32, 0, True, infer_shape=False, element_shape=shape)
        start = (0, parts.write(0, tf.zeros([0, self.width])))
        _, parts = tf.while_loop(lambda at, _: at < count, batch, start, parallel_iterations=2)
        return tf.gather(parts.concat(), tf.gather(tf.math.invert_permutation(order), index))

    def _tokens(self, texts: tf.Tensor) -> tf.RaggedTensor:
        valid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        short = tf.strings.substr(valid, 0, _MOST_CHARACTERS, unit="UTF8_CHAR")
        tokenizer, rows = self.tokenizer, [tf.size(texts), 1]
        words = tokenizer(self.prefix + short)[:, : self.backbone.max_sequence_length - 2]
        marks = tf.fill(rows, tokenizer.cls_token_id), tf.fill(rows, tokenizer.sep_token_id)
        return tf.concat([marks[0], words, marks[1]], axis=1)

    def _pooled(self, tokens: tf.RaggedTensor) -> tf.Tensor:
        ids, mask = tokens.to_tensor(), tf.ones_like(tokens).to_tensor()
        inputs = {"token_ids": ids, "segment_ids": tf.zeros_like(ids), "padding_mask": mask}
        outputs = self.backbone(inputs, training=False)["sequence_output"]
        total = tf.einsum("ntd,nt->nd", outputs, tf.cast(mask, tf.float32))
        return tf.math.l2_normalize(total, axis=1)

    @functools.cached_property
    def vectors(self) -> Any:
        """The layer as a function. Only in a graph does the tokenizer give ragged tensors."""
        spec = tf.TensorSpec([None], tf.string)
        return tf.function(self.call, input_signature=[spec], autograph=False)

    def get_config(self) -> dict[str, Any]:
        parts = {"tokenizer": self.tokenizer, "backbone": self.backbone}
        saved = {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}
        return {**super().get_config(), **saved, "prefix": self.prefix}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = ("tokenizer", "backbone")
        return cls(**config | {n: keras.saving.deserialize_keras_object(config[n]) for n in names})


@functools.cache
def load(name: str) -> Sentences:
    """`name` is a key of `HANDLES`, or the handle or folder of a BERT that keras-hub can load."""
    import keras_hub

    handle = HANDLES.get(name, os.path.expanduser(name))
    try:
        backbone = keras_hub.models.BertBackbone.from_preset(handle)
        tokenizer = keras_hub.models.BertTokenizer.from_preset(handle)
    # keras-hub passes on whatever its several download clients and converters raise.
    except Exception as error:
        raise UserError(
            f"Could not load the text encoder {handle!r}: {cause_of(error)} It needs the network "
            "the first time. With text_encoder=none, text is read by its words alone."
        ) from error
    # An uncased BERT has no accents in its vocabulary, and keras-hub would keep them.
    tokenizer.strip_accents = tokenizer.lowercase
    prefix = _E5_PREFIX if "/e5-" in handle else ""
    return Sentences(tokenizer, backbone, prefix, name="read-sentences")
