"""Answers whether MLDG helps on this data, and writes a report.

By default it compares pooled, erm, mldg, mldg-gc, mldg-gn, linear and boosting over 3 seeds.
Each tries 4 settings on held-out sources.
If it is stopped, the same command finishes what is missing.
"""

from mldg_cli import options

_RUN = ("scheduler", *options.COMPARISON)
options.define(
    "workflows.compare.compare", "dataset", *options.READING, *options.ENVIRONMENTS, *_RUN
)


def main() -> None:
    import mldg_tf
    from mldg_cli import printing
    from mldg_tf.reporting import advice, report

    result = mldg_tf.compare(
        options.dataset(), on_audit=printing.audit, **options.given(*_RUN, *options.POLICY)
    )
    if result["metric"] == "return":
        printing.policy(result)
        return
    printing.comparison(result)
    print(f"Initial weights: {result['config']['initial_weights']}.")
    print(f"Report: {result['output_dir']}/{report.OUTPUT}")
    print(f"{advice.headline(result)}\n{result['recommendation']['command']}")
