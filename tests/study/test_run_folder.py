import pytest

from mldg_tf import UserError, files
from mldg_tf.experiments import synthetic
from mldg_tf.study import run_folder
from mldg_tf.study.run_folder import RunFolder


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        RunFolder(tmp_path).open(overwrite=False),
        pytest.raises(UserError, match="Another run"),
    ):
        RunFolder(tmp_path).open(overwrite=True).__enter__()


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def write_half():
        with files.replacing(tmp_path / "a.txt") as draft:
            draft.write_text("ha")
            raise KeyboardInterrupt

    files.write(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_finishing_deletes_nothing_of_the_users(tmp_path):
    theirs = [tmp_path / name / "notes.txt" for name in (".backups", "backups", "runs")]
    for path in theirs:
        files.write(path, "mine")
    with RunFolder(tmp_path).open(overwrite=False) as folder:
        folder.finish({})
    assert [path.read_text() for path in theirs] == ["mine"] * 3


def test_a_failed_run_has_no_claim_on_files_that_it_never_wrote(tmp_path):
    with RunFolder(tmp_path, ["model.keras"]).open(overwrite=False):
        pass
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(UserError, match="would be replaced"):
        RunFolder(tmp_path, ["model.keras"]).open(overwrite=False).__enter__()


def test_an_upgrade_does_not_replace_a_finished_study(tmp_path, monkeypatch):
    options = {"methods": [], "draws": 3, "steps": 1, "output_dir": tmp_path}
    synthetic.run(**options)
    monkeypatch.setattr(run_folder, "VERSION", "99")
    with pytest.raises(UserError, match="finished run"):
        synthetic.run(**options)
