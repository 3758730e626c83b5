"""Sets up `.venv` on first use, and runs a module in it. Any Python 3 can run this file."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
VERSION = (ROOT / ".python-version").read_text().strip()


def run(module: str, *arguments: str) -> None:
    """Replaces this process by `python -m module` in the checkout's environment."""
    python = str(VENV / "bin" / "python")
    try:
        _set_up(python)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: could not set up {VENV}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    paths = [str(ROOT), str(ROOT / "bin"), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    # -P keeps the user's working folder off the import path.
    os.execve(python, [python, "-P", "-m", module, *arguments], environment)


def _extras() -> list[str]:
    """Returns NVIDIA's libraries, if their driver lists a GPU."""
    tool = shutil.which("nvidia-smi")
    listed = tool and subprocess.run([tool, "-L"], capture_output=True, check=False).stdout
    return ["tensorflow[and-cuda]"] if listed and listed.startswith(b"GPU") else []


def _set_up(python: str) -> None:
    requirements, installed = ROOT / "requirements.txt", VENV / "requirements.txt"
    marker = VENV / "made-with.txt"

    wanted = [VERSION, *_extras()]

    def noted() -> list[str]:
        """Returns the version of Python that `.venv` has, and its extras."""
        return marker.read_text().split() if marker.exists() else []

    def is_current() -> bool:
        same = installed.exists() and installed.read_bytes() == requirements.read_bytes()
        return same and set(wanted) <= set(noted())

    if is_current():
        return
    if not (base := shutil.which(f"python{VERSION}")):
        sys.exit(
            f"error: mldg_tf needs Python {VERSION}, the latest that TensorFlow is built for, and "
            f"python{VERSION} is not on the PATH. Install it; it can stand beside another version."
        )
    with requirements.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_current():
            print(f"Setting up {VENV}. This takes a few minutes, once.", file=sys.stderr)
            if VERSION not in noted():  # Otherwise what the user has added stays.
                subprocess.run([base, "-m", "venv", "--clear", str(VENV)], check=True, cwd=ROOT)
                marker.write_text(VERSION)
            install = ["install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
            subprocess.run(
                [python, "-m", "pip", *install, *wanted[1:]], check=True, stdout=sys.stderr
            )
            installed.write_bytes(requirements.read_bytes())
            marker.write_text(" ".join(wanted))
