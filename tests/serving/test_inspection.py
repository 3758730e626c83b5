import keras
import pytest
import tensorflow as tf

from mldg_tf import UserError
from mldg_tf.networks import saving, user
from mldg_tf.serving.exported import Exported


@pytest.mark.parametrize(
    "write",
    [tf.io.write_file, lambda path, text: tf.print(text, output_stream=f"file://{path}")],
    ids=["write_file", "print"],
)
def test_a_graph_that_writes_a_file_is_not_loaded(write, tmp_path):
    @tf.function(autograph=False)
    def inner(x):
        write(str(tmp_path / "written"), "text")
        return x

    serve = tf.function(lambda x: tf.cond(x > 0, lambda: inner(x), lambda: x), autograph=False)
    signatures = {"serving_default": serve.get_concrete_function(tf.TensorSpec([]))}
    saving.save(keras.Sequential(), signatures, {"inputs": "array"}, tmp_path / "model")
    with pytest.raises(UserError, match="reach files"):
        Exported(tmp_path / "model")
    assert not (tmp_path / "written").exists()


def test_a_network_file_with_python_code_is_not_loaded(tmp_path):
    layer = keras.layers.Lambda(lambda x: x + 1, output_shape=(2,))
    keras.Sequential([keras.Input([2]), layer]).save(tmp_path / "own.keras")
    with pytest.raises(UserError, match="Could not load"):
        user.load(tmp_path / "own.keras")
