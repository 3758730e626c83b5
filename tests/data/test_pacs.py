import hashlib
import http.server
import shutil
import threading

import huggingface_hub.constants
import numpy as np
import pytest

from mldg_tf import UserError, data
from mldg_tf.data.builtin import pacs
from tests.samples import TESTDATA

PARQUET = (TESTDATA / "pacs.parquet").read_bytes()
pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the hub on loopback, serving the tiny Parquet file."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith(f"{pacs.REVISION}/{pacs.FILE}") else 404)
            self.send_header("X-Repo-Commit", pacs.REVISION)
            self.send_header("ETag", '"tiny"')
            self.send_header("Content-Length", str(len(PARQUET)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(PARQUET)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        template = (
            f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        )
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


def test_download_equals_the_folder_and_needs_no_network_afterwards(hub, monkeypatch):
    monkeypatch.setattr(pacs, "SHA256", hashlib.sha256(PARQUET).hexdigest())
    monkeypatch.setattr(pacs, "SIZE", 84)
    downloaded = data.load("pacs")
    hub.shutdown()
    hub.server_close()
    assert len(downloaded) == 84
    assert downloaded.fingerprint == data.load("pacs").fingerprint
    assert downloaded.fingerprint == data.load(TESTDATA / "pacs").fingerprint


def test_a_trial_copy_gives_way_to_the_download(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(pacs, "SHA256", hashlib.sha256(PARQUET).hexdigest())
    shutil.copytree(TESTDATA / "pacs/photo", tmp_path / "part/photo")
    assert "21 images" in data.load("pacs", data_dir=tmp_path / "part").notes[0]
    assert len(data.load("pacs")) == 84


def test_wrong_checksum_is_refused(hub):
    with pytest.raises(UserError, match="checksum"):
        data.load("pacs")


def test_without_a_network_it_says_what_to_fetch_and_takes_no_trial_copy(hub):
    data.load("pacs", data_dir=TESTDATA / "pacs")
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError, match=r"train-00000-of-00001\.parquet.*data_dir"):
        data.load("pacs")


def test_another_local_copy_is_not_mistaken_for_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(pacs, "SIZE", 84)
    assert len(data.load("pacs", data_dir=TESTDATA / "pacs")) == 84
    copy = shutil.copytree(TESTDATA / "pacs", tmp_path / "copy")
    (copy / "sketch/dog/pic_0.png").write_bytes(b"")
    for dataset in (data.load("pacs", data_dir=copy), data.load("pacs")):
        assert len(dataset) == 83
        assert "sketch/dog/pic_0.png" in dataset.notes[-1]


def test_a_trial_on_part_of_pacs_does_not_replace_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(pacs, "SIZE", 84)
    data.load("pacs", data_dir=TESTDATA / "pacs")
    part = shutil.copytree(TESTDATA / "pacs", tmp_path / "part")
    shutil.rmtree(part / "sketch")
    assert len(data.load("pacs", data_dir=part)) == 63
    assert len(data.load("pacs")) == 84


def test_preparing_writes_nothing_to_a_log(capsys):
    data.load("pacs", data_dir=TESTDATA / "pacs")
    assert capsys.readouterr() == ("", "")


def test_authors_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(pacs, "SIZE", 84)
    names = np.array(data.load("pacs", data_dir=TESTDATA / "pacs").inputs.names)
    crossval = np.char.find(names, "pic_2") >= 0
    for domain in pacs.DOMAINS:
        for part, chosen in (("train", ~crossval), ("crossval", crossval)):
            lines = [f"{name} 1\r\n" for name in names[chosen] if name.startswith(domain)]
            (tmp_path / f"{domain}_{part}_kfold.txt").write_text("".join(lines))
    np.testing.assert_array_equal(data.load("pacs", splits_dir=tmp_path).validation, crossval)
    with (tmp_path / "photo_train_kfold.txt").open("a") as file:
        file.write("photo/dog/pic_2.jpg 1\n")
    with pytest.raises(UserError, match=r"both.*photo/dog/pic_2"):
        data.load("pacs", splits_dir=tmp_path)


def test_a_file_in_the_hubs_cache_needs_no_network(hub, monkeypatch, empty_cache):
    monkeypatch.setattr(pacs, "SHA256", hashlib.sha256(PARQUET).hexdigest())
    data.load("pacs")
    hub.shutdown()
    hub.server_close()
    shutil.rmtree(empty_cache)
    assert len(data.load("pacs")) == 84
