"""The binaries' flags, which are the library's arguments.

A flag's help and type are read from the library's source, since importing it takes seconds.
Defaults live there too: a flag that is not given is not passed on.
"""

import ast
import functools
import importlib.util
from pathlib import Path
from typing import Any

import docstring_parser
from absl import flags

from mldg_cli import spelling

# Where a flag is described, unless the binary's own function describes it.
_SHARED = (
    "data.options.ReadOptions",
    "pipeline.recipe.Recipe",
    "data.reading.load",
    "workflows.compare.compare",
    "workflows.policies.compare_policies",
    "models.mldg.MLDG",
)
_BY_TYPE: dict[Any, Any] = {
    ("Sequence", "Mapping"): flags.DEFINE_list,
    "int": flags.DEFINE_integer,
    "float": flags.DEFINE_float,
    "bool": flags.DEFINE_bool,
    "": flags.DEFINE_string,
}

TABLE_FILE = (
    "image_column",
    "id_column",
    "decimal",
    "date_order",
    "encoding",
    "sheet",
    "column_names",
)
READING = (
    *("data_dir", "splits_dir", "label_column", "domain_column", "group_column", "input_columns"),
    *("drop_columns", "categorical_columns", "make_domains", "task", "letter_case", *TABLE_FILE),
    *("score_repeats", "unknown_labels", "weight_column", "sources"),
    *("recording_column", "time_column", "window", "text_columns", "text_encoder"),
)
RECIPE = (
    *("backbone", "tune", "image_size", "network", "keep_weights", "steps", "batch_size"),
    *("domains_per_batch", "metric", "class_weight", "validation_fraction", "optimizer"),
    *("ensemble", "threshold", "precision"),
)
MLDG = (
    "variant",
    "alpha",
    "beta",
    "num_meta_test",
    "second_order",
    "inner_steps",
    "adapt",
    "micro_batch_size",
)
POLICY = ("algorithm", "episodes_per_domain")
ENVIRONMENTS = ("environment", "parameters", *POLICY)
OUTPUT = ("output_dir", "overwrite")
COMPARISON = ("methods", "seeds", "trials", "seed", "folds", "selection", *RECIPE, *OUTPUT)
CONTROL = ("split", "methods", "draws", "trials", "steps", "seed", *OUTPUT)


def define(function: str, *names: str) -> None:
    """Defines the flags of a binary that calls this function of `mldg_tf`."""
    for name in names:
        kind, text = next(a[name] for a in map(_arguments, (function, *_SHARED)) if name in a)
        definer = next(d for start, d in _BY_TYPE.items() if kind.startswith(start))
        definer(name, None, spelling.with_dashes(text, names), module_name=__name__)


@functools.cache
def _arguments(place: str) -> dict[str, tuple[str, str]]:
    """Returns the type and the description of each argument of a function or class."""
    package: Any = importlib.util.find_spec("mldg_tf")
    *module, name = place.split(".")
    source = Path(package.origin).parent.joinpath(*module).with_suffix(".py").read_bytes()
    (node,) = (n for n in ast.parse(source).body if getattr(n, "name", None) == name)
    types = {
        getattr(n, "arg", None) or ast.unparse(n.target): ast.unparse(n.annotation)  # type: ignore[union-attr]
        for n in ast.walk(node)
        if isinstance(n, ast.arg | ast.AnnAssign) and n.annotation
    }
    described = docstring_parser.google.parse(ast.get_docstring(node)).params  # type: ignore[arg-type]
    return {
        p.arg_name: (p.type_name or types.get(p.arg_name, ""), " ".join(str(p.description).split()))
        for p in described
    }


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


def _values(name: str) -> dict[str, list[Any]]:
    """Reads a list flag such as g=2,4,m=1.5 as the values of each name."""
    found: dict[str, list[Any]] = {}
    key = ""
    for word in flags.FLAGS[name].value or ():
        named, _, text = word.rpartition("=")
        if not (key := named.strip() or key):
            raise flags.ValidationError(f"--{name} starts with a name, as in g=2,4,6.")
        try:
            value = ast.literal_eval(text.strip())
        except ValueError, SyntaxError:
            value = text.strip()
        found.setdefault(key, []).append(value)
    return found


def dataset() -> Any:
    """Loads the data set, or makes the environments, that the flags name."""
    import mldg_tf
    from mldg_cli import printing

    if environment := getattr(flags.FLAGS, "environment", None):
        if others := given("dataset", *READING):
            raise flags.ValidationError(
                f"--{next(iter(others))} cannot be used with --environment."
            )
        printing.device()
        return mldg_tf.rl.family(environment, **_values("parameters"))
    if others := given(*(name for name in ENVIRONMENTS if name in flags.FLAGS)):
        raise flags.ValidationError(f"--{next(iter(others))} needs --environment.")
    return mldg_tf.data.load(given("dataset").get("dataset", "digits"), **given(*READING))
