"""`pacs`: photos, art paintings, cartoons and sketches of seven classes.

Li, Yang, Song and Hospedales, "Deeper, Broader and Artier Domain Generalization", ICCV 2017.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow.parquet

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds import Images
from mldg_tf.data.options import ReadOptions
from mldg_tf.data.readers import folders
from mldg_tf.errors import UserError, check_choice, listing

CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
SIZE = 9991
REPOSITORY = "flwrlabs/pacs"
REVISION = "394113073258ead631f617d2e13bb377c0715c4b"
FILE = "data/train-00000-of-00001.parquet"
SHA256 = "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"


def read(options: ReadOptions) -> Dataset:
    """Reads the copy in `data_dir`, or else a whole one prepared before, or else downloads one."""
    if options.data_dir is not None:
        images = _prepare(_local_copy(Path(options.data_dir)))
    else:
        images = _whole_copy() or _prepare(_download())
    partial = f"This copy has {len(images):,} images, where PACS has {SIZE:,}."
    dataset = folders.from_paths("pacs", images, options, [partial] if len(images) != SIZE else [])
    if options.splits_dir is None:
        return dataset
    return dataclasses.replace(dataset, validation=_listed_split(dataset, Path(options.splits_dir)))


def _remembered() -> Path:
    return cache.root() / "datasets" / "pacs.json"


def _whole_copy() -> Images | None:
    if not _remembered().exists():
        return None
    images = _prepared(files.read_json(_remembered())["copy"], _download)
    return images if len(images) == SIZE else None


def _prepare(source: Path) -> Images:
    """Prepares a copy. A trial on a few images must not become what `pacs` means."""
    copy = files.fingerprint([[name, _sha256(data)] for name, data in examples(source)])
    images = _prepared(copy, lambda: source)
    if len(images) == SIZE:
        files.write_json(_remembered(), {"copy": copy})
    return images


def _prepared(copy: str, source: Callable[[], Path]) -> Images:
    from mldg_tf.data.builtin import pacs_builder

    content = {"source": lambda: examples(source()), "classes": CLASSES, "domains": DOMAINS}
    return pacs_builder.prepared(_remembered().parent / copy, **content)


def examples(source: Path) -> Iterator[tuple[str, bytes]]:
    """Yields `domain/class/file` and the file's bytes, from a folder or the Parquet file."""
    if source.is_dir():
        images = Images.at(folders.find_images(source)[0], source)
        for name, reader in zip(images.names, images.readers, strict=True):
            check_choice(f"Each PACS domain in {source}", name.split("/")[0], DOMAINS)
            check_choice(f"Each PACS class in {source}", name.split("/")[1], CLASSES)
            yield name, reader()
        return
    try:
        for batch in pyarrow.parquet.ParquetFile(source).iter_batches(256):
            for row in batch.to_pylist():
                data = row["image"]["bytes"]
                file = PurePosixPath(row["image"]["path"] or f"{_sha256(data)[:16]}.jpg").name
                yield f"{row['domain']}/{CLASSES[row['label']]}/{file}", data
    except (pyarrow.ArrowException, KeyError, IndexError, TypeError) as error:
        raise UserError(f"{source} is not the Parquet file of {REPOSITORY}: {error}") from error


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _local_copy(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"data_dir does not exist: {path}")
    for inner in (PurePosixPath(FILE).name, FILE, "PACS", "kfold"):
        if (path / inner).exists():
            return path / inner
    return path


def _download() -> Path:
    import huggingface_hub

    where: Any = {
        "repo_id": REPOSITORY,
        "filename": FILE,
        "repo_type": "dataset",
        "revision": REVISION,
    }
    url = huggingface_hub.hf_hub_url(**where)
    advice = (
        f"Fetch {url} on any machine, put it in a folder here and pass data_dir=FOLDER. A folder "
        "of the images, as domain/class/image, works too."
    )
    try:
        if not isinstance(found := huggingface_hub.try_to_load_from_cache(**where), str):
            # One attempt with a short wait: the download itself retries for much longer.
            huggingface_hub.get_hf_file_metadata(url, timeout=5)
            found = huggingface_hub.hf_hub_download(**where)
        path = Path(found)
    # The HTTP client's errors share no base class with those of the hub.
    except Exception as error:
        raise UserError(f"Could not download PACS ({type(error).__name__}). {advice}") from error
    if _sha256(path.read_bytes()) != SHA256:
        path.resolve().unlink()
        raise UserError(f"The download of PACS has the wrong checksum, and was deleted. {advice}")
    return path


def _listed_split(dataset: Dataset, splits_dir: Path) -> np.ndarray:
    """Reads the authors' lists. Classes come from the paths: the lists' numbers start at 1."""
    listed: dict[str, set[str]] = {"train": set(), "crossval": set()}
    for part, paths in listed.items():
        for domain in dataset.rows:
            file = splits_dir / f"{domain}_{part}_kfold.txt"
            if not file.is_file():
                raise UserError(f"splits_dir has no {file.name}: {splits_dir}")
            lines = file.read_text(encoding="utf-8-sig").replace("\\", "/").splitlines()
            paths.update(line.split()[0] for line in lines if line.strip())
    train, crossval = listed.values()
    if both := train & crossval:
        raise UserError(f"Listed for both training and validation: {listing(sorted(both), 5)}")
    if unmatched := (train | crossval) ^ set(dataset.inputs.names):
        raise UserError(f"The lists and the images differ in: {listing(sorted(unmatched), 5)}")
    return np.array([name in crossval for name in dataset.inputs.names])
