"""Finding the files, and the images among them, below a folder."""

import os
from pathlib import Path

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)


def _is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or archiver leaves beside the real ones."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def files_under(root: Path) -> list[str]:
    """Lists the visible files below a folder, relative to it, sorted, following links."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_raise):
        here = Path(folder)
        if (
            here != root
            and here.is_symlink()
            and here.parent.resolve().is_relative_to(here.resolve())
        ):
            folders.clear()  # A link to a parent would never end.
            continue
        folders[:] = [name for name in folders if not _is_hidden(name)]
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        found += [prefix + name for name in names if not _is_hidden(name)]
    return sorted(found)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def _raise(error: OSError) -> None:
    raise error
