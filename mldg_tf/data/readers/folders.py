"""Images kept as `domain/class/image`."""

from pathlib import Path

from mldg_tf.data import names
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats import walking
from mldg_tf.data.kinds import Images
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.errors import UserError, listing

_CONTAINERS = {"images", "image", "imgs", "img", "pictures", "pics", "jpegimages", "data", "files"}


def find_images(root: Path, without_domains: bool = False) -> tuple[list[str], list[str]]:
    """Returns the paths `domain/class/.../image` below a folder, and its other visible files.

    With `without_domains`, the layout can be `class/image` instead.
    """
    paths = walking.files_under(root)
    depths = {path: path.count("/") for path in paths if walking.is_image_name(path)}
    least = 1 if without_domains and max(depths.values(), default=0) == 1 else 2
    found: tuple[list[str], list[str]] = ([], [])
    for path in paths:
        found[depths.get(path, 0) < least].append(path)
    if not found[0]:
        advice = " For class/image, pass make_domains." * (1 in depths.values())
        raise UserError(f"{root} holds no images laid out as domain/class/image.{advice}")
    if len(depths) > 2 * len(found[0]):
        example = next(path for path, depth in depths.items() if depth < least)
        raise UserError(
            f"Most images in {root}, such as {example}, are not laid out as domain/class/image, "
            f"and some, such as {found[0][0]}, are too deep for class/image."
        )
    if all(path.count("/") > 2 for path in found[0]):
        domains, classes = ({path.split("/")[level] for path in found[0]} for level in (0, 1))
        if len(domains) == 1 and not names.are_splits(domains):
            raise UserError(f"The domains are one folder further down: use {root / domains.pop()}.")
        if (
            len(classes) == 1
            and not names.are_splits(domains)
            and not {name.lower() for name in classes} & (_CONTAINERS | names.SPLITS)
        ):
            raise UserError(
                f"Each domain in {root} has just the folder {classes.pop()!r}, which would be the "
                "only class. Lay the images out as domain/class/image."
            )
    return found


def read(root: Path, options: ReadOptions) -> Dataset:
    paths, strays = find_images(root, without_domains=bool(options.make_domains))
    note = f"Ignored {len(strays):,} files that are not images of a class: {listing(strays, 10)}."
    return from_paths(str(root), Images.at(paths, root), options, [note] if strays else [])


def from_paths(name: str, found: Images, options: ReadOptions, notes: list[str]) -> Dataset:
    """Takes each image's domain and class from the start of its name, passing over any splits."""
    paths = [path.split("/")[:-1] for path in found.names]
    for level in (0, 1) if all(len(path) > 2 for path in paths) else ():
        if names.are_splits(splits := {path[level] for path in paths}):
            notes = [*notes, f"Merged the splits {listing(sorted(splits))}."]
            paths = [path[:level] + path[level + 1 :] for path in paths]
            break
    domains, labels = zip(*map(_domain_and_class, paths), strict=True)
    values = _quantities(labels) if options.task == "regression" else list(labels)
    return assemble(name, found, values, list(domains), options, notes=notes)


def _domain_and_class(folders: list[str]) -> list[str]:
    while len(folders) > 2 and folders[1].lower() in _CONTAINERS:
        del folders[1]
    return folders[:2] if folders[1:] else [ONLY_DOMAIN, *folders]


def _quantities(folders: tuple[str, ...]) -> list[float]:
    try:
        return [float(folder) for folder in folders]
    except ValueError as error:
        raise UserError(f"Regression needs class folders named by numbers: {error}") from error
