"""The library's words, as a command line spells them."""

import re
from collections.abc import Sequence


def with_dashes(message: str, names: Sequence[str]) -> str:
    """Spells the library's argument names as the flags that set them."""
    every = "|".join(names)
    compound = "|".join(name for name in names if "_" in name) or "(?!)"  # That never matches.
    pattern = rf"`({every})`|(?<![^ (])(?:({every})(?==)|({compound})(?![\w/]))"
    return re.sub(pattern, lambda match: f"--{match[match.lastindex or 0]}", message)
