"""`mldg COMMAND --flags`."""

import importlib
import sys

from mldg_cli import runtime

COMMANDS = (
    "train",
    "adapt",
    "evaluate",
    "predict",
    "compare",
    "synthetic",
    "shortcut",
    "pacs",
    "cartpole",
    "mountain_car",
)


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("--help", "-h"):
        print(f"usage: mldg {{{','.join(COMMANDS)}}} [--help] [--flag=value ...]")
    elif name not in COMMANDS:
        runtime.fail(f"Unknown command {name!r}. The commands are: {', '.join(COMMANDS)}")
    else:
        # absl's flags are global, so only the command that runs is imported.
        runtime.run(importlib.import_module(f"mldg_cli.{name}"), sys.argv[1:])


if __name__ == "__main__":
    main()
