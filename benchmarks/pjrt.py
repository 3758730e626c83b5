"""Runs a saved step through JAX's PJRT client, on JAX's default device.

This times JAX's build of XLA on our program, and not TensorFlow's own runtime.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib import xla_client

_MOST_ERROR = 1e-3  # A GPU multiplies float32 matrices with fewer bits by default.
# The program's header says which result is the new value of which variable.
_UPDATE = r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>"


def trainer(folder: Path, steps: int) -> Callable[[], Any]:
    """Returns a function that repeats the step, once it has given TensorFlow's result."""
    jax.config.update("jax_enable_x64", True)  # The seed and step are int64.
    device = jax.devices()[0]
    text = (folder / "step.mlir").read_text()
    program = jax.extend.backend.get_backend().compile_and_load(
        text, xla_client.DeviceList((device,)), xla_client.CompileOptions()
    )
    updates = [(int(given), int(result)) for given, result in re.findall(_UPDATE, text)]
    with np.load(folder / "inputs.npz") as stored:
        inputs = [jax.device_put(array, device) for array in stored.values()]

    def step() -> list[jax.Array]:
        results = program.execute(inputs)
        for given, result in updates:
            inputs[given] = results[result]
        return results

    outputs = list(map(np.array, step()))
    with np.load(folder / "weights.npz") as stored:
        for weights in stored.values():
            errors = [np.abs(o - weights).mean() for o in outputs if o.shape == weights.shape]
            if not min(errors) <= _MOST_ERROR * np.abs(weights).mean():
                raise ValueError(f"Under PJRT, weights differ from TensorFlow's by {min(errors)}.")

    at = int((folder / "count_at.txt").read_text())
    rows = np.array(inputs[at - 1])
    inputs[at - 1] = jax.device_put(np.broadcast_to(rows[0], rows.shape), device)
    # As in `fit`, one call takes several steps.
    sizes = [min(len(rows), steps - done) for done in range(0, steps, len(rows))]
    counts = [jax.device_put(np.int32(size), device) for size in sizes]

    def train() -> None:
        for count in counts:
            inputs[at] = count
            step()
        jax.block_until_ready(inputs)

    return train
