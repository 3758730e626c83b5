import pandas as pd
import pytest
from PIL import Image

from mldg_tf import UserError, data
from mldg_tf.experiments import pacs, synthetic
from tests.samples import TESTDATA


def test_synthetic_scores_every_draw_and_draws_the_figure(tmp_path):
    result = synthetic.run(methods=["mldg-gn"], draws=3, steps=100, output_dir=tmp_path)
    for method in result["methods"].values():
        assert len({target["score"] for target in method["targets"].values()}) > 1
        assert 0.8 < method["mean"] < method["agreement"]["mean"] <= 1
    assert Image.open(tmp_path / "figure.png").width > 800
    assert len(data.load("synthetic").rows) == 9


def test_pacs_table_stands_beside_the_published_one(tmp_path):
    dataset = data.load("pacs", data_dir=TESTDATA / "pacs")
    options = {"backbone": "mlp", "image_size": 12, "seeds": 1, "steps": 10, "output_dir": tmp_path}
    result = pacs.run(
        dataset, methods=["mldg-alpha0", "mldg-dense-only"], optimizer="sgd", **options
    )
    assert set(pd.read_csv(tmp_path / "runs.csv")["learning_rate"]) == {5e-4}  # For ERM too.
    assert list(result["methods"]) == ["erm", "mldg-alpha0", "mldg-dense-only"]
    assert result["command"].startswith("bin/pacs --data_dir=")
    text = " ".join((tmp_path / "paper.md").read_text().split())
    assert "| mldg | 66.23 | 66.88 | 88.00 | 58.96 | 70.01 |" in text
    assert f"| {100 * result['methods']['erm']['mean']:.1f} |" in text


def test_a_users_own_paper_is_not_replaced(tmp_path):
    (tmp_path / "paper.md").write_text("my draft")
    with pytest.raises(UserError, match=r"paper\.md exists"):
        pacs.run(data.load(TESTDATA / "pacs"), backbone="mlp", output_dir=tmp_path)
    assert (tmp_path / "paper.md").read_text() == "my draft"
