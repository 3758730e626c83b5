"""MLDG's gain on data with a shortcut, against the number of sources and the inner step."""

from mldg_cli import options

_RUN = ("draws", "steps", "seed", *options.OUTPUT)
options.define("experiments.shortcut.run", *_RUN)


def main() -> None:
    from mldg_cli import printing
    from mldg_tf.experiments import shortcut

    result = shortcut.run(**options.given(*_RUN))
    for title, rows in shortcut.result_tables(result):
        printing.table(rows, title)
    print(f"Figure: {result['output_dir']}/figure.png")
