"""Applies an exported model to images, a table or an .npz file, and writes a CSV."""

from absl import flags

from mldg_cli import options

options.define(
    "workflows.predict.predict",
    "model",
    "input",
    "output",
    "overwrite",
    "allow_shift",
    *options.TABLE_FILE,
)
flags.mark_flags_as_required(["model", "input", "output"])


def main() -> None:
    import mldg_tf
    from mldg_cli import printing

    paths = options.given("model", "input", "output").values()
    result = mldg_tf.predict(
        *paths, **options.given("overwrite", "allow_shift", *options.TABLE_FILE)
    )
    printing.notes(result["errors"][:10] + result["notes"])
    failed = f", {len(result['errors']):,} of them without a prediction" if result["errors"] else ""
    print(f"Wrote {result['rows']:,} rows to {flags.FLAGS.output}{failed}.")
