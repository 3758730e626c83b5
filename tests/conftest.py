import hypothesis
import keras
import pytest

from tests import samples

hypothesis.settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def float64():
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MLDG_TF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """Preset folders of a tiny DINOv2 and ResNet with random weights, so that no hub is needed."""
    import keras_hub

    root = tmp_path_factory.mktemp("presets")
    keras.utils.set_random_seed(0)
    shapes = {"image_shape": (28, 28, 3), "position_embedding_shape": (42, 42)}
    backbones = {
        "dinov2": keras_hub.models.DINOV2Backbone(7, 5, 16, 2, 16, name="dinov2", **shapes),
        "resnet": keras_hub.models.ResNetBackbone(
            [64], [3], [64, 8], [1, 1], [1, 2], "basic_block"
        ),
    }
    for name, backbone in backbones.items():
        backbone.save_to_preset(root / name)
        keras_hub.layers.ImageConverter(scale=1 / 128, offset=-1.0).save_to_preset(root / name)
    return {name: str(root / name) for name in backbones}


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A preset folder of a BERT with random weights, which knows the words of `samples.reviews`."""
    import keras_hub

    folder = tmp_path_factory.mktemp("bert")
    keras.utils.set_random_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *samples.WORDS]
    keras_hub.models.BertBackbone(len(words), 1, 2, 16, 16, max_sequence_length=24).save_to_preset(
        folder
    )
    keras_hub.models.BertTokenizer(words, lowercase=True).save_to_preset(folder)
    return str(folder)
