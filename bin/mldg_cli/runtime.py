"""What every binary does around its one call: help, a quiet TensorFlow and one-line errors."""

import difflib
import faulthandler
import logging
import os
import sys
import warnings
from types import ModuleType
from typing import NoReturn

from absl import app, flags

from mldg_cli import early, options, spelling, usage

_VERBOSE = flags.DEFINE_bool("verbose", False, "Show TensorFlow's messages, and tracebacks.")
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {' '.join(message.split())}", file=sys.stderr)
    sys.exit(status)


def run(command: ModuleType, argv: list[str]) -> None:
    """Runs a command's `main`. TensorFlow is imported only once the flags have parsed."""
    if _HELP.intersection(argv):
        # One write, so that `--help | head` meets no closed pipe.
        sys.stdout.write(usage.text(command.__doc__ or "", _flags(command)))
        return

    def parse(argv: list[str]) -> list[str]:
        try:
            rest = flags.FLAGS(argv)
        except flags.UnrecognizedFlagError as error:
            known = _flag_names(command)
            near = difflib.get_close_matches(error.flagname, known, n=1)
            hint = f"Did you mean --{near[0]}? " if near else ""
            fail(f"Unknown flag --{error.flagname}. {hint}The flags are: {', '.join(known)}", 2)
        except flags.Error as error:
            fail(str(error), 2)
        except UnicodeError as error:
            fail(f"Could not read the flag file. Save it as UTF-8: {error}", 2)
        if rest[1:]:
            fail(f"Unexpected argument {rest[1]!r}. Flags are written as --name=value.", 2)
        return rest

    app.run(lambda _: _guarded(command), argv, flags_parser=parse)


def _flags(command: ModuleType) -> list[flags.Flag]:
    modules = (command, options, sys.modules[__name__])
    return [flag for module in modules for flag in flags.FLAGS.get_flags_for_module(module)]


def _flag_names(command: ModuleType) -> list[str]:
    return sorted(flag.name for flag in _flags(command))


def _guarded(command: ModuleType) -> None:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if _VERBOSE.value:
        early.check()
        command.main()
        return
    _silence_libraries()
    try:
        early.check()
        command.main()
    except KeyboardInterrupt:
        fail("Interrupted. Finished runs and cached features are kept for the same command.", 130)
    except (OSError, MemoryError, flags.Error) as error:
        fail(str(error) or "Out of memory.")
    except Exception as error:
        # Matched by name, since importing the library may be what failed.
        if any(kind.__name__ == "UserError" for kind in type(error).__mro__):
            fail(spelling.with_dashes(str(error), _flag_names(command)))
        cause = " ".join(str(error).split())[:400]
        fail(f"{type(error).__name__}: {cause} (--verbose shows where)")


def _silence_libraries() -> None:
    """Gives Python a stderr of its own: TensorFlow's C++ ignores its log level at start-up."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    faulthandler.enable(sys.stderr)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
