"""What `--help` prints: a command's flags, by topic."""

import re
import textwrap
from collections.abc import Sequence

from absl import flags

from mldg_cli import options

_FIRST = ("model", "input", "output", "dataset", "label_column", "domain_column", "group_column")
_TOPICS = {
    "The usual flags": (*_FIRST, "adaptable", "metric", *options.OUTPUT),
    "What is run": ("method", "methods", "threshold", "class_weight"),  # And any other.
    "Reading the data": (*options.READING, "allow_shift"),
    "Networks and their training": (*options.RECIPE, "learning_rate", "strategy"),
    "MLDG": options.MLDG,
    "Reinforcement learning": (*options.ENVIRONMENTS, "episodes"),
}
_OTHERS = "What is run"


def text(about: str, own: Sequence[flags.Flag]) -> str:
    topics = {topic: list[str]() for topic in _TOPICS}
    order = [name for names in _TOPICS.values() for name in names]
    for flag in sorted(own, key=lambda flag: [*order, flag.name].index(flag.name)):
        found = (topic for topic, names in _TOPICS.items() if flag.name in names)
        topics[next(found, _OTHERS)].append(_entry(flag))
    topics[_OTHERS].append("  --flagfile: Reads flags from a file that has one on each line.")
    sections = ("\n".join([f"{topic}:", *lines]) for topic, lines in topics.items() if lines)
    return "\n\n".join([about.strip(), *sections]) + "\n"


def _entry(flag: flags.Flag) -> str:
    name = f"--[no]{flag.name}" if flag.boolean else f"--{flag.name}"
    words = re.sub(r" In Python .*", "", flag.help or "")
    if isinstance(flag.parser, flags.ListParser):
        words += " Separate several with commas."
    return textwrap.fill(
        f"{name}: {words}",
        100,
        initial_indent="  ",
        subsequent_indent="      ",
        break_on_hyphens=False,
    )
