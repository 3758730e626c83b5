"""Saves a case's step as StableHLO, for a machine that has JAX but no TensorFlow."""

import contextlib
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from benchmarks import cases, ours
from mldg_tf.engine import execution, programs


def export(case: cases.Case, folder: Path) -> None:
    """Writes the program that a GPU gets, its inputs, and the weights that TensorFlow ends with."""
    model = ours.compiled("mldg", case, keras.optimizers.Adam(1e-4), jit_compile=True)
    x, y, domains = case.data(1)
    traced_by, saved = programs.StepRunner._program, {}

    def saving(runner: programs.StepRunner, *arguments: Any) -> Any:
        program = traced_by(runner, *arguments)
        values = {id(variable.handle): variable for variable in program.variables}
        captured = [values.get(id(tensor), tensor) for tensor in program.captured_inputs]
        given = [tensor for tensor in tf.nest.flatten(arguments) if tensor is not None]
        saved["count_at"] = len(given) - 1  # The rows of each step come just before their count.
        saved["inputs"] = [tensor.numpy() for tensor in given + captured]
        saved["text"] = runner._function.experimental_get_compiler_ir(*arguments)("stablehlo")
        return program

    with (
        mock.patch.object(programs.StepRunner, "_program", saving),
        mock.patch.object(execution, "fast_convolutions", contextlib.nullcontext),
        mock.patch.object(execution, "steps_per_call", return_value=case.batches),
    ):
        model.fit(x, y, domains=domains, batch_size=len(x), verbose=0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "step.mlir").write_text(saved["text"])
    np.savez(folder / "inputs.npz", *saved["inputs"])
    (folder / "count_at.txt").write_text(str(saved["count_at"]))
    np.savez(folder / "weights.npz", *(variable.numpy() for variable in model.trainable_weights))
