"""Progress bars with the time left."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm


def bar(description: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """Returns a bar that shows only for long work, and seldom writes to a log file."""
    on_terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        smoothing=0.05,
        delay=0.5 if on_terminal else 10,
        mininterval=0.2 if on_terminal else 10,
        maxinterval=60,
    )


def counted(items: Iterable[Any], description: str, total: int, unit: str) -> Iterator[Any]:
    with bar(description, total, unit) as shown:
        for item in items:
            yield item
            shown.update()
