"""The course of every study: lock a folder, run what is missing, conclude, and write."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mldg_tf import files
from mldg_tf.study.executors import Executor, local
from mldg_tf.study.ledger import Ledger
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.sweep import Sweep

# A result, and each output's content or a function that writes it to a path.
Conclusion = tuple[dict[str, Any], Mapping[str, str | bytes | Callable[[Path], Any]]]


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
        with contextlib.ExitStack() as drafts:  # An earlier result stays until all are whole.
            for name, content in outputs.items():
                draft = drafts.enter_context(files.replacing(folder.path / name))
                if callable(content):
                    content(draft)
                else:
                    files.write(draft, content)
            folder.unfinish()
        return folder.finish({**study, **result})
