"""Estimates the score on unseen domains, trains a model and exports it.

With --target, that domain is held out of the exported model and scored. Without it, each domain
is held out in turn (--folds=0 skips that), and the exported model trains on all of them.
"""

from absl import flags

from mldg_cli import options

_RUN = ("target", "folds", "seed", *options.RECIPE, *options.OUTPUT)
options.define("dataset", *options.READING, *_RUN)
flags.DEFINE_string("method", None, "mldg (the default), erm, pooled or another baseline.")
flags.DEFINE_string("variant", None, "The MLDG objective: vanilla (the default), gc or gn.")
flags.DEFINE_float("learning_rate", None, "The optimizer's. The default depends on the network.")
flags.DEFINE_float("alpha", None, "The size of the inner step. By default it is measured.")
flags.DEFINE_float("beta", None, "The weight of the meta-test term. Likewise.")
flags.DEFINE_list("settings", None, "A method's other settings, as name=value pairs.")
flags.DEFINE_integer("num_meta_test", None, "Meta-test domains in each step. Default: 1.")
flags.DEFINE_bool("second_order", None, "--nosecond_order gives the first-order form of vanilla.")
flags.DEFINE_integer("inner_steps", None, "How many inner steps. Default: 1.")
flags.DEFINE_list("adapt", None, "The layers that the inner step moves. Default: all.")
flags.DEFINE_integer("micro_batch_size", None, "The most examples in the network at once. Exact.")
flags.DEFINE_string("strategy", None, "mirrored (all local GPUs), or multi_worker (see TF_CONFIG).")


def main() -> None:
    settings = options.numbers("settings")

    import mldg_tf
    from mldg_cli import printing
    from mldg_tf.engine import replicas
    from mldg_tf.learners import methods

    strategy = replicas.make_strategy(flags.FLAGS.strategy)
    result = mldg_tf.train(
        options.dataset(),
        strategy=strategy,
        settings=settings,
        on_audit=printing.audit,
        **options.given(
            "method", "variant", *methods.COMMON_SETTINGS, *methods.MLDG_OPTIONS, *_RUN
        ),
    )
    if not result:  # A worker other than the chief.
        return
    config = result["config"]
    print(
        f"Method: {config['method']}. Initial weights: {config['initial_weights']}. Validation "
        f"split: {config['split']}."
    )
    if result["targets"]:
        printing.scores(result)
    trained_on = f"all domains but {config['target']}" if config["target"] else "all domains"
    print(f"Exported {result['output_dir']}/saved_model, trained on {trained_on}.")
