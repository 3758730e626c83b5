"""Columns of names and codes."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import gaps, names
from mldg_tf.data.columns import cells as text
from mldg_tf.data.columns.base import Column
from mldg_tf.data.options import ReadOptions

MOST_CATEGORIES = 5_000  # Of one column. Rarer ones are treated as unseen.


@dataclasses.dataclass(frozen=True)
class Category(Column):
    """A category is one-hot, and an unseen one is all zeros. Only hashes of names are kept."""

    key = trait = "category"
    cased: bool = False
    count: int = 0
    hashes: Sequence[int] = ()  # In order, with each one's index in `slots`.
    slots: Sequence[int] = ()

    @classmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self:
        spellings = pd.Series(np.unique(cls(cased=True).keys(text.distinct(cells)[0])))
        twins = spellings[spellings.map(bytes.lower).duplicated(keep=False)]
        genotypes = any(len(t) == 2 and t.istitle() and t.lower()[0] == t[1] for t in twins)
        asked = options.letter_case
        return cls(cased=len(twins) > 0 and asked == "keep" if asked else genotypes)

    def keys(self, texts: tf.Tensor) -> tf.Tensor:
        """Spells alike what means the same: in any case, 4.0 as 4, 007 as 7, and gaps as ""."""
        keys = text.trimmed(texts) if self.cased else text.folded(texts)
        keys = text.replace(text.replace(keys, names.WHOLE, r"\1"), r"^0+(\d+)$", r"\1")
        return tf.where(text.among(text.folded(keys), gaps.ALWAYS), "", keys)

    def parse(self, cells: pd.Series, options: ReadOptions) -> pd.Categorical:
        """Gives each category its first spelling."""
        texts, codes = text.distinct(pd.Series(names.texts(cells)))
        spelled = pd.Series([spelling.decode() for spelling in texts.numpy()], dtype=object)
        keys = self.keys(texts).numpy()
        return pd.Categorical(spelled.groupby(keys).transform("first").mask(keys == b"", ""))[codes]

    def fit(self, values: pd.Series, standardize: bool) -> Self:
        texts, codes = text.distinct(values)
        counts = np.bincount(codes)
        # A value that one row has teaches nothing, and may be that row's name.
        common = [i for i in np.argsort(-counts, kind="stable")[:MOST_CATEGORIES] if counts[i] > 1]
        keys = self.keys(tf.gather(texts, tf.constant(common, tf.int64))).numpy()
        slots = {key.decode(): slot for slot, key in enumerate(keys)}
        # TensorFlow cannot compose accents. Another file may spell its gaps in another way.
        aliases = {unicodedata.normalize("NFD", key): slot for key, slot in slots.items()}
        markers = ("", *gaps.OFTEN)  # pandas reads "None" as a gap, so it stands in for one.
        if (
            gap := next((slots[marker] for marker in ("", "none") if marker in slots), None)
        ) is not None:
            aliases |= dict.fromkeys(markers, gap)
        known = aliases | slots
        hashes = text.hashed(tf.constant(list(known), tf.string)).numpy()
        order = np.argsort(hashes)
        indices = np.array(list(known.values()), int)[order].tolist()
        return dataclasses.replace(
            self, count=len(keys), hashes=hashes[order].tolist(), slots=indices
        )

    def argument(self, values: Any) -> np.ndarray:
        return np.asarray(values, object)

    def looked_up(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each text's index, or -1, and whether it is a gap."""
        different, index = tf.unique(texts)
        hashes = text.hashed(keys := self.keys(different))
        known = np.array([*self.hashes, text.HASHES])
        at = tf.searchsorted(known, hashes)
        slots = tf.where(tf.gather(known, at) == hashes, tf.gather([*self.slots, -1], at), -1)
        return tf.gather(slots, index), tf.gather(keys == "", index)

    @classmethod
    def measure(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        found = (column.looked_up(x) for column, x in zip(columns, inputs, strict=True))
        return tf.stack([tf.where(gap, np.nan, tf.cast(s, tf.float32)) for s, gap in found], axis=1)

    @classmethod
    def encode(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [
            tf.one_hot(c.looked_up(x)[0], c.count) for c, x in zip(columns, inputs, strict=True)
        ]

    @classmethod
    def owners(cls, columns: Sequence[Self]) -> list[int]:
        return np.repeat(range(len(columns)), [column.count for column in columns]).tolist()
