"""Flags that several binaries share. A flag means the same wherever it appears.

Defaults live in the library: a flag that is not given is not passed on.
"""

from typing import Any

from absl import flags

_TEXT, _LIST, _INTEGER = flags.DEFINE_string, flags.DEFINE_list, flags.DEFINE_integer
_NUMBER, _SWITCH = flags.DEFINE_float, flags.DEFINE_bool

_FLAGS: dict[str, tuple[Any, str]] = {
    "dataset": (
        _TEXT,
        "digits (the default), pacs, synthetic, waves, diabetes, a domain/class/image folder, a "
        "table, an .npz file, or a tensorflow-datasets name.",
    ),
    "data_dir": (_TEXT, "A local copy of PACS, or the folder of a tensorflow-datasets set."),
    "splits_dir": (
        _TEXT,
        "The PACS authors' train and crossval lists, in place of a seeded split.",
    ),
    "label_column": (_TEXT, "The column to predict."),
    "domain_column": (_TEXT, "The column that names each row's domain."),
    "group_column": (
        _TEXT,
        "Names each row's patient or device. None is both trained on and scored.",
    ),
    "image_column": (_TEXT, "A column of image paths, relative to the table."),
    "input_columns": (_LIST, "The columns to use. Default: all that have no other role."),
    "drop_columns": (_LIST, "Columns that are no inputs."),
    "categorical_columns": (_LIST, "Columns to read as categories even if they hold numbers."),
    "make_domains": (
        _TEXT,
        "cluster or augment: makes domains to train on, if you have one or none.",
    ),
    "task": (_TEXT, "classification or regression. Default: regression if labels have fractions."),
    "letter_case": (_TEXT, "ignore or keep, for names that differ only in letter case."),
    "decimal": (_TEXT, "The decimal mark, . or , where a table leaves it open."),
    "encoding": (_TEXT, "The encoding of a table that is not UTF-8 or UTF-16, such as cp1252."),
    "sheet": (_TEXT, "The sheet of a workbook."),
    "score_repeats": (
        _SWITCH,
        "Score held-out groups that a source has too, and images that look like a source's.",
    ),
    "backbone": (
        _TEXT,
        "mlp, cnn, dinov2-small (the default for images), resnet18, resnet50, alexnet, or a "
        "keras-hub handle.",
    ),
    "tune": (_TEXT, "How much of a pretrained backbone trains: none (the default), last or all."),
    "image_size": (
        _INTEGER,
        "The side that images are resized to. Default: 224, or 32 for mlp and cnn.",
    ),
    "network": (_TEXT, "Your own network, as a .keras file. It is re-initialised."),
    "keep_weights": (
        _SWITCH,
        "Keep the weights of --network, though they may know the held-out domain.",
    ),
    "steps": (
        _INTEGER,
        "Training steps, in tens. On data, the default is three passes, from 500 to 20,000 steps.",
    ),
    "batch_size": (
        _INTEGER,
        "The total. Default: 32 for each domain in the batch, or 16 with --tune.",
    ),
    "domains_per_batch": (_INTEGER, "Default: all sources, up to 16."),
    "metric": (
        _TEXT,
        "accuracy, balanced_accuracy, auroc, macro_f1, mae or rmse. Default: accuracy or rmse.",
    ),
    "class_weight": (
        _TEXT,
        "balanced: weigh each class by the inverse of its share of the sources.",
    ),
    "validation_fraction": (_NUMBER, "The share of each source kept for validation. Default: 0.1."),
    "model": (_TEXT, "An exported saved_model folder."),
    "target": (_TEXT, "The held-out domain. Default: each in turn."),
    "folds": (_INTEGER, "How many folds hold out domains. Default: one for each, up to 12."),
    "methods": (_LIST, "The methods to compare."),
    "seed": (_INTEGER, "Fixes splits, initial weights and batches. Default: 0."),
    "seeds": (_INTEGER, "How many seeds, counted from --seed."),
    "trials": (_INTEGER, "How many settings each method tries. The first is the defaults."),
    "selection": (
        _TEXT,
        "source_validation (the default), leave_one_out, or oracle, which reads held-out labels.",
    ),
    "optimizer": (_TEXT, "adam (the default), or sgd with momentum 0.9."),
    "ensemble": (_INTEGER, "How many seeds train and export as one model. Default: 1."),
    "scheduler": (_TEXT, "The address of a Dask scheduler, whose workers then do the runs."),
    "split": (
        _TEXT,
        "random (the default), extrapolate (hold out the three largest), or development.",
    ),
    "draws": (_INTEGER, "How many times the domains are drawn, each with its own seed."),
    "output_dir": (_TEXT, "Where results go. Default: a folder under runs/."),
    "overwrite": (_SWITCH, "Replace finished output."),
}

TABLE_FILE = ("image_column", "decimal", "encoding", "sheet")
READING = (
    *("data_dir", "splits_dir", "label_column", "domain_column", "group_column", "input_columns"),
    *("drop_columns", "categorical_columns", "make_domains", "task", "letter_case", *TABLE_FILE),
    "score_repeats",
)
RECIPE = (
    *("backbone", "tune", "image_size", "network", "keep_weights", "steps", "batch_size"),
    *("domains_per_batch", "metric", "class_weight", "validation_fraction", "optimizer"),
    "ensemble",
)
OUTPUT = ("output_dir", "overwrite")
COMPARISON = ("methods", "seeds", "trials", "seed", "folds", "selection", *RECIPE, *OUTPUT)
CONTROL = ("split", "methods", "draws", "trials", "steps", "seed", *OUTPUT)


def define(*names: str) -> None:
    for name in names:
        definer, text = _FLAGS[name]
        definer(name, None, text, module_name=__name__)


def given(*names: str) -> dict[str, Any]:
    """Returns the values of those flags that were set."""
    return {name: value for name in names if (value := flags.FLAGS[name].value) is not None}


def numbers(name: str) -> dict[str, float]:
    """Returns the name=number pairs of a list flag."""
    pairs = [pair.partition("=") for pair in flags.FLAGS[name].value or ()]
    try:
        return {key.strip(): int(text) if text.isdigit() else float(text) for key, _, text in pairs}
    except ValueError as error:
        raise flags.ValidationError(f"--{name} takes name=number pairs: {error}") from error


def dataset() -> Any:
    """Loads the data set that the flags name."""
    import mldg_tf

    return mldg_tf.data.load(given("dataset").get("dataset", "digits"), **given(*READING))
