"""The paper's synthetic experiment: its figure, and scores over 20 draws of the nine domains."""

from mldg_cli import options

_RUN = ("methods", "draws", "trials", "steps", "seed", *options.OUTPUT)
options.define("experiments.synthetic.run", *_RUN)


def main() -> None:
    from mldg_cli import printing
    from mldg_tf.experiments import synthetic

    result = synthetic.run(**options.given(*_RUN))
    for title, rows in synthetic.result_tables(result):
        printing.table(rows, title)
    print(f"Figure: {result['output_dir']}/figure.png")
