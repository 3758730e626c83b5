"""Readers, episodes, the audit and the cache."""

from mldg_tf.data.batching.episodes import episodes
from mldg_tf.data.batching.made_domains import make_domains
from mldg_tf.data.checks.audit import audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.reading import from_arrays, load

__all__ = ["Dataset", "audit", "episodes", "from_arrays", "load", "make_domains"]
