"""Comparison methods, each used like `mldg_tf.MLDG`."""

from mldg_tf.baselines.arm import ARM
from mldg_tf.baselines.coral import CORAL
from mldg_tf.baselines.dann import DANN
from mldg_tf.baselines.dica import DICA
from mldg_tf.baselines.dmtae import DMTAE
from mldg_tf.baselines.dsn import DSN
from mldg_tf.baselines.fish import Fish
from mldg_tf.baselines.group_dro import GroupDRO
from mldg_tf.baselines.maml import MAML
from mldg_tf.baselines.per_source import PerSource
from mldg_tf.baselines.pooled import Pooled
from mldg_tf.baselines.tucker import Tucker
from mldg_tf.baselines.undo_bias import UndoBias

# By the name that `--method` takes.
BY_NAME = {
    "pooled": Pooled,
    "dmtae": DMTAE,
    "dsn": DSN,
    "tucker": Tucker,
    "per-source": PerSource,
    "undo-bias": UndoBias,
    "dica": DICA,
    "dann": DANN,
    "coral": CORAL,
    "groupdro": GroupDRO,
    "fish": Fish,
    "arm": ARM,
    "maml": MAML,
}
