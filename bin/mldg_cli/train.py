"""Estimates the score at a new site, trains a model and exports it.

A domain is the site, device or person that an example is from, and the domains that a model trains
on are its sources. Each domain is held out in turn and scored. The exported model then trains on
all of them. For example:

  train --dataset=sites.csv --label_column=outcome --domain_column=site --output_dir=run
"""

from absl import flags

from mldg_cli import options

_RUN = (
    "target",
    "folds",
    "trials",
    "seed",
    "adaptable",
    "scheduler",
    *options.RECIPE,
    *options.OUTPUT,
)
_METHOD = ("method", "learning_rate", *options.MLDG)
_FLAGS = (
    "dataset",
    *options.READING,
    *options.ENVIRONMENTS,
    *_METHOD,
    "settings",
    "strategy",
    *_RUN,
)
options.define("workflows.train.train", *_FLAGS)


def main() -> None:
    settings = options.numbers("settings")

    import mldg_tf
    from mldg_cli import printing
    from mldg_tf.engine import replicas

    # A strategy must be made before reading runs any of TensorFlow's operations.
    strategy = flags.FLAGS.strategy and replicas.make_strategy(flags.FLAGS.strategy)
    result = mldg_tf.train(
        options.dataset(),
        strategy=strategy,
        settings=settings,
        on_audit=printing.audit,
        **options.given(*_METHOD, *_RUN, *options.POLICY),
    )
    if not result:  # A worker other than the chief.
        return
    (printing.policy if flags.FLAGS.environment else printing.trained)(result)
