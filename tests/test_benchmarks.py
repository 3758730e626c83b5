import importlib.util

import pytest

from benchmarks import cases, lowering
from tests.samples import python


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")
def test_a_saved_step_gives_tensorflows_weights_under_jax_alone(tmp_path):
    lowering.export(cases.Case("cnn", (48, 2), 3, 2, 1), tmp_path)
    run = (
        "import pathlib, sys; from benchmarks import pjrt; "
        "pjrt.trainer(pathlib.Path(sys.argv[1]), 2)(); print('tensorflow' in sys.modules)"
    )
    assert python(run, tmp_path).split() == ["False"]
