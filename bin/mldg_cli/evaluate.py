"""Scores an exported model on a labelled data set, or plays an exported policy in Gymnasium."""

from absl import flags

from mldg_cli import options

_RUN = ("dataset", "target", "metric", "allow_shift", *options.READING, *options.OUTPUT)
options.define("workflows.evaluate.evaluate", "model", *_RUN)
_POLICY = ("environment", "episodes", "seed")
options.define("workflows.evaluate_policy.evaluate_policy", *_POLICY, "parameters")
flags.mark_flag_as_required("model")


def main() -> None:
    given = options.given(*_POLICY, *_RUN)
    if flags.FLAGS.parameters:
        given["parameters"] = options.numbers("parameters")

    import mldg_tf
    from mldg_cli import printing

    result = mldg_tf.evaluate(flags.FLAGS.model, **given)
    printing.notes(result["notes"])
    printing.scores(result)
