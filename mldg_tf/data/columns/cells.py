"""Reading text with TensorFlow's string operations, in a graph or on a column of cells."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import names
from mldg_tf.errors import UserError

# Maps texts [N] to float64 [N], with NaN for a gap and infinity for a text that has no value.
Reader = Callable[[tf.Tensor], tf.Tensor]
GAP, WRONG = np.float64("nan"), np.float64("inf")
SAMPLE = 5_000  # Distinct cells that decide a column's type.
HASHES = 2**53  # JSON holds these exactly.
replace, matches = tf.strings.regex_replace, tf.strings.regex_full_match


def trimmed(texts: tf.Tensor) -> tf.Tensor:
    """Drops invisible marks and outer spaces, and makes each run of spaces one."""
    visible = replace(texts, r"[\x{200b}\x{200e}\x{200f}\x{feff}]", "")
    return tf.strings.strip(replace(visible, r"[\s\pZ]+", " "))


def folded(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(trimmed(texts), encoding="utf-8")


def hashed(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, HASHES)


def among(texts: tf.Tensor, choices: Iterable[str]) -> tf.Tensor:
    return tf.reduce_any(texts[:, None] == tf.constant(list(choices)), axis=1)


def numbers(texts: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    """Converts the texts that are known to be numbers. The others give 0."""
    return tf.strings.to_number(tf.where(where, texts, "0"), tf.float64)


def distinct(cells: pd.Series, most: int | None = None) -> tuple[tf.Tensor, np.ndarray]:
    """Returns the first distinct cells as text, and each row's index among them."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    texts = [v if isinstance(v, str) else names.as_text(v) for v in values[:most].tolist()]
    return tf.constant(texts, tf.string), codes


def sample(cells: pd.Series, gaps: Iterable[str]) -> tuple[tf.Tensor, np.ndarray]:
    """Returns distinct folded cells that are no gaps, and how often each occurs."""
    texts, codes = distinct(cells, SAMPLE)
    kept = ~among(texts := folded(texts), gaps).numpy()
    return tf.boolean_mask(texts, kept), np.bincount(codes)[:SAMPLE][kept]


def check(cells: pd.Series, wrong: np.ndarray, holds: str, advice: str) -> None:
    if wrong.any():
        raise UserError(
            f"Column {cells.name!r} holds {holds}, but row {cells.index[wrong][0]} has "
            f"{str(cells[wrong].iloc[0])!r}. {advice}"
        )


def in_graph(read: Reader, texts: tf.Tensor, holds: str) -> tf.Tensor:
    """Reads each distinct text once. The call fails on a text that has no value."""
    different, index = tf.unique(texts)
    wrong = tf.math.is_inf(values := read(different))
    message = [f"A column of {holds} has:", tf.boolean_mask(different, wrong)]
    with tf.control_dependencies([tf.debugging.Assert(~tf.reduce_any(wrong), message)]):
        return tf.gather(values, index)
