"""Where a network comes from."""

from mldg_tf.data.dataset import Dataset
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.starts.own import Own
from mldg_tf.pipeline.starts.pretrained import Pretrained
from mldg_tf.pipeline.starts.small import Small

_STARTS: tuple[type[Start], ...] = (Own, Pretrained, Small)


def chosen(recipe: Recipe, dataset: Dataset) -> Start:
    return next(start for kind in _STARTS if (start := kind.chosen(recipe, dataset)))
