"""The kinds of input."""

from mldg_tf.data.kinds.array import Array
from mldg_tf.data.kinds.base import Kind
from mldg_tf.data.kinds.images import Images
from mldg_tf.data.kinds.table import Table
from mldg_tf.data.kinds.windows import Windows

BY_NAME: dict[str, type[Kind]] = {kind.name: kind for kind in (Array, Images, Table, Windows)}
