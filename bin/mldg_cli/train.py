"""Estimates the score on unseen domains, trains a model and exports it.

With --target, that domain is held out of the exported model and scored. Without it, domains are
held out in turn (--folds=0 skips that), and the exported model trains on all of them.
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
_METHOD = (
    *("method", "variant", "learning_rate", "alpha", "beta", "num_meta_test", "second_order"),
    *("inner_steps", "adapt", "micro_batch_size"),
)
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
