"""Adapts a model to one new site, from some of that site's rows, with or without labels.

The model must have been trained with --adaptable. It stays as it is, and no source data is needed.
"""

from absl import flags

from mldg_cli import options

_FLAGS = (
    *(
        "model",
        "input",
        *options.OUTPUT,
        "suggest",
        "allow_shift",
        "label_column",
        "unknown_labels",
    ),
    *("image_column", "id_column", "decimal", "date_order", "encoding", "sheet", "column_names"),
)
options.define("workflows.adapt.adapt", *_FLAGS)
flags.mark_flags_as_required(["model", "input"])


def main() -> None:
    import mldg_tf
    from mldg_cli import printing
    from mldg_tf import files
    from mldg_tf.reporting import advice

    result = mldg_tf.adapt(**options.given(*_FLAGS))
    if "suggested" in result:
        print(files.csv_text(result["suggested"]), end="")
        return
    printing.notes(result["notes"])
    print(f"{advice.adapted(result)}\nExported {result['output_dir']}/saved_model.")
