"""Applies an exported model to images, a table or an .npz file, and writes a CSV."""

from absl import flags

from mldg_cli import early, options

_FLAGS = ("model", "input", "output", "overwrite", "allow_shift", *options.TABLE_FILE)
options.define("workflows.predict.predict", *_FLAGS)
flags.mark_flags_as_required(["model", "input", "output"])


def main() -> None:
    with early.single_modules():  # Predicting needs no learner, environment or plot.
        from mldg_tf.workflows.predict import predict

        result = predict(**options.given(*_FLAGS))
    for sentence in result["errors"][:10] + result["notes"]:
        print(f"note: {sentence}")
    failed = f", {len(result['errors']):,} of them without a prediction" if result["errors"] else ""
    print(f"Wrote {result['rows']:,} rows to {flags.FLAGS.output}{failed}.")
