"""The paper's PACS table: every method and ablation, over four targets and three seeds.

--backbone=alexnet is the paper's network and settings.
"""

from mldg_cli import options

_DATA = ("data_dir", "splits_dir", "score_repeats")
options.define("experiments.pacs.run", *_DATA, *options.COMPARISON)


def main() -> None:
    import mldg_tf
    from mldg_cli import printing
    from mldg_tf.experiments import pacs

    dataset = mldg_tf.data.load("pacs", **options.given(*_DATA))
    result = pacs.run(dataset, on_audit=printing.audit, **options.given(*options.COMPARISON))
    for title, rows in pacs.result_tables(result):
        printing.table(rows, title)
    print(f"Tables and report: {result['output_dir']}")
