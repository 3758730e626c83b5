"""Columns of free text."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import cache, gaps, names
from mldg_tf.data.columns import cells as text
from mldg_tf.data.columns.base import Column
from mldg_tf.data.options import ReadOptions
from mldg_tf.networks import identity, sentences

_LEAST_WORDS, _LEAST_DISTINCT = 5, 20
_NAMES_SOMETHING = re.compile(
    r"(?i)(address|addr|street|(^|[\W_])(name|url|link|path|user.?agent))[\W_\d]*$"
)
_MOST_WORDS = 2048
_LENGTH = 3.0  # Of a text's word weights. It suits the penalty that standardised features get.
_TEXTS_AT_ONCE = 512


@dataclasses.dataclass(frozen=True)
class Prose(Column):
    """Gives the TF-IDF weights of the sources' commonest words, and then an encoder's vector.

    Only hashes of words are kept. In `encode`, an input is the texts and their vectors.
    """

    key = trait = "prose"
    encoder: str | None = None
    hashes: Sequence[int] = ()  # In order.
    rarity: Sequence[float] = ()
    mean: Sequence[float] = ()
    scale: float = 1.0

    @classmethod
    def asked_for(cls, options: ReadOptions) -> Self:
        name = options.text_encoder or "e5-small"
        return cls(encoder=None if name.lower() == "none" else name)

    @classmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self | None:
        texts, counts = text.sample(cells, gaps.ALWAYS)
        if len(counts) < max(_LEAST_DISTINCT, counts.sum() / 10):
            return None
        # A key or a path has many runs of letters too, but no spaces.
        words = tf.strings.split(text.replace(texts, r"[\p{Han}\p{Hiragana}\p{Thai}]", r" \0 "))
        is_long = np.mean(words.row_lengths()) >= _LEAST_WORDS
        return (
            cls.asked_for(options)
            if is_long and not _NAMES_SOMETHING.search(str(cells.name))
            else None
        )

    def parse(self, cells: pd.Series, options: ReadOptions) -> pd.Categorical:
        texts, codes = text.distinct(pd.Series(names.texts(cells)))
        return pd.Categorical([spelling.decode() for spelling in self.cleaned(texts).numpy()])[
            codes
        ]

    def fit(self, values: pd.Series, standardize: bool) -> Self:
        texts, codes = text.distinct(values)
        words = _words(texts)
        pairs = pd.DataFrame({"text": words.value_rowids(), "word": words.values}).drop_duplicates()
        rows = pd.Series(np.bincount(codes)[pairs["text"]]).groupby(pairs["word"].to_numpy()).sum()
        counts = rows.sort_values(ascending=False, kind="stable")
        # A word of one row teaches nothing, and may be a person's name.
        common = counts[counts > 1].head(_MOST_WORDS).sort_index()
        rarity = 1 + np.log((1 + len(values)) / (1 + common.to_numpy()))
        fitted = dataclasses.replace(
            self, hashes=common.index.tolist(), rarity=rarity.round(4).tolist()
        )
        if self.encoder is None:
            return fitted
        vectors = self.vectors(values)
        mean = vectors.mean(axis=0, dtype=np.float64).round(5)
        return dataclasses.replace(
            fitted, mean=mean.tolist(), scale=float((vectors - mean).std()) or 1.0
        )

    def vectors(self, values: pd.Series) -> np.ndarray:
        """Returns the encoder's outputs. Those of a whole column are computed once, and cached."""
        return _vectors(self.encoder, _Texts(values.cat.categories))[values.cat.codes.to_numpy()]

    def argument(self, values: Any) -> np.ndarray:
        return np.asarray(values, object)

    @staticmethod
    def cleaned(texts: tf.Tensor) -> tf.Tensor:
        return tf.where(text.among(text.folded(texts), gaps.ALWAYS), "", text.trimmed(texts))

    @classmethod
    def measure(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.stack([tf.where(cls.cleaned(x) == "", np.nan, 0.0) for x in inputs], axis=1)

    @classmethod
    def encode(cls, columns: Sequence[Self], inputs: Sequence[Any]) -> list[tf.Tensor]:
        blocks = []
        for column, (texts, vectors) in zip(columns, inputs, strict=True):
            blocks.append(column.word_weights(cls.cleaned(texts)))
            if column.encoder:
                blocks.append((vectors - tf.constant(column.mean)) / column.scale)
        return blocks

    def word_weights(self, texts: tf.Tensor) -> tf.Tensor:
        words, known = _words(texts), np.array([*self.hashes, text.HASHES])
        at = tf.searchsorted(known, words.values, out_type=tf.int64)
        found = tf.cast(tf.gather(known, at) == words.values, tf.float32)
        places, shape = tf.stack([words.value_rowids(), at], axis=1), [words.nrows(), len(known)]
        counts = tf.scatter_nd(places, found, shape)[:, :-1]
        return _LENGTH * tf.math.l2_normalize(
            tf.math.log1p(counts) * tf.constant(self.rarity, tf.float32), axis=1
        )

    @classmethod
    def owners(cls, columns: Sequence[Self]) -> list[int]:
        return np.repeat(range(len(columns)), [len(column.views) for column in columns]).tolist()

    @property
    def views(self) -> list[str]:
        """Says of each feature which way of reading it belongs to."""
        return ["words"] * len(self.hashes) + ["sentences"] * len(self.mean)


def _words(texts: tf.Tensor) -> tf.RaggedTensor:
    spaced = text.replace(text.folded(texts), r"\p{Han}", r" \0 ")
    words = tf.strings.split(text.replace(spaced, r"[^\pL\pM\pN]+", " "))
    return words.with_values(text.hashed(words.values))


@dataclasses.dataclass(frozen=True)
class _Texts:
    """A column's distinct texts, as a key that is quick to look up for every batch."""

    index: pd.Index

    def __hash__(self) -> int:
        return len(self.index)

    def __eq__(self, other: Any) -> bool:
        return self.index is other.index or self.index.equals(other.index)


@functools.lru_cache(maxsize=8)
def _vectors(encoder: str, texts: _Texts) -> np.ndarray:
    layer, listed = sentences.load(encoder), texts.index.tolist()
    key = files.fingerprint(listed, identity.weights_digest(layer), layer.prefix)

    def compute(start: int) -> Iterator[np.ndarray]:
        starts = range(start, len(listed), _TEXTS_AT_ONCE)
        return (layer.vectors(listed[at : at + _TEXTS_AT_ONCE]).numpy() for at in starts)

    return cache.array(key, (len(listed), layer.width), "float32", compute, "Reading text")
