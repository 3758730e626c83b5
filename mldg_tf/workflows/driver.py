"""The course of every study: lock a folder, run what is missing, conclude, and write."""

from collections.abc import Callable
from typing import Any

from mldg_tf.study.executors import Executor, local
from mldg_tf.study.ledger import Ledger
from mldg_tf.study.run_folder import Outputs, RunFolder
from mldg_tf.study.sweep import Sweep

Conclusion = tuple[dict[str, Any], Outputs]


def conduct(
    sweep: Sweep,
    conclude: Callable[[Any], Conclusion],
    folder: RunFolder,
    overwrite: bool,
    *,
    execute: Executor = local.side_by_side,
    on_start: Callable[[], Any] | None = None,
    reopens: bool = True,
    reuse: bool = True,
) -> dict[str, Any]:
    """Returns the result that `conclude` draws from the sweep's trials.

    A folder that this very study has finished opens again only if it `reopens`.
    """
    study = {"study": sweep.fingerprint} if reopens else {}
    with folder.open(overwrite, study.get("study")):
        if on_start:
            on_start()
        result, outputs = conclude(sweep.run(Ledger(sweep.runner, folder, execute, reuse)))
        folder.replace(outputs)
        return folder.finish({**study, **result})
