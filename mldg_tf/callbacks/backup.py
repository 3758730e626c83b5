"""Exact resume."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import keras
import numpy as np

from mldg_tf import files
from mldg_tf.engine.hooks import Callback
from mldg_tf.errors import UserError

_FORMAT = 2
# What Keras's own callbacks remember from one epoch to the next.
_STOCK_STATE = {
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_epoch", "best_weights"),
    keras.callbacks.ModelCheckpoint: ("best",),
    keras.callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras.callbacks.History: ("epoch", "history"),
}
# An earlier backup's description of its loss lacks these settings.
_LISTED_SINCE_KERAS_3_16 = {
    "CosineSimilarity": ["axis"],
    "Huber": ["delta"],
    "SparseCategoricalCrossentropy": ["axis", "label_smoothing"],
}


class BackupAndRestore(Callback):
    """Saves all training state after each epoch, and continues from it when `fit` runs again.

    The result is bit-identical to an unbroken run's, wherever the process was killed. The backup
    holds the weights, the optimizer, the seed and step, and the state of this library's callbacks
    and of EarlyStopping, ModelCheckpoint and ReduceLROnPlateau. A callback of your own joins in
    by having `get_state()` and `set_state(state)`, over arrays, lists, dicts and numbers.

    Args:
        backup_dir: A folder for this run alone.
        delete_checkpoint: Whether to delete the backup when training ends.
    """

    runs_last = True

    def __init__(self, backup_dir: files.StrPath, delete_checkpoint: bool = True):
        super().__init__()
        self._path = Path(backup_dir, "backup.npz").expanduser()
        self.delete_checkpoint = delete_checkpoint

    def before_fit(self, model: keras.Model) -> None:
        self._saved = _read(self._path) if self._path.exists() else None
        # A seed that was drawn at random must come back before it picks the validation split.
        if self._saved and model.seed_was_drawn:
            model.clock.assign([self._saved["seed"], model.steps_taken])
        # A run from format 1 has fixed defaults, which a new model holds until it first measures.
        self._began_in = self._saved.get("began_in", 1) if self._saved else _FORMAT
        if self._began_in == 1:
            model.measured = frozenset()

    def on_train_begin(self, logs: Any = None) -> None:
        self._run, saved = self._describe_run(), self._saved
        if saved is None:
            return
        if saved["run"] not in (self._run, self._describe_run(_LISTED_SINCE_KERAS_3_16)):
            raise UserError(
                f"{self._path} is the backup of a run with other data, settings or callbacks. "
                "Delete it, or choose another folder."
            )
        self.model.set_weights(saved["weights"])
        self.model.measured = frozenset(saved.get("measured", ()))  # A callback may have set one.
        self.model.optimizer.set_weights(saved["optimizer"])
        for callback, state in zip(self._stateful(), saved["callbacks"], strict=True):
            if hasattr(callback, "set_state"):
                callback.set_state(state)
            else:
                vars(callback).update(state)
        self.model.resume_at(saved["epoch"] + 1, saved["stopped"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state = {
            "format": _FORMAT,
            "began_in": self._began_in,
            "measured": sorted(self.model.measured),
            "run": self._run,
            "seed": self.model.seed,
            "epoch": epoch,
            "stopped": self.model.stop_training,
            "weights": self.model.get_weights(),
            "optimizer": [variable.numpy() for variable in self.model.optimizer.variables],
            "callbacks": [_state_of(callback) for callback in self._stateful()],
        }
        if self.model.is_chief:
            _write(self._path, state)

    def on_train_end(self, logs: Any = None) -> None:
        if self.delete_checkpoint and self.model.is_chief:
            self._path.unlink(missing_ok=True)

    def _stateful(self) -> list[Any]:
        stock = tuple(_STOCK_STATE)
        return [
            c
            for c in self.model.running_callbacks
            if hasattr(c, "get_state") or isinstance(c, stock)
        ]

    def _describe_run(self, unlisted: Mapping[str, Sequence[str]] = MappingProxyType({})) -> str:
        model = self.model
        return files.fingerprint(
            [type(model).__name__, model.seed, self.params["steps"], model.episodes.fingerprint()],
            {
                k: v
                for k, v in model.get_config().items()
                if k not in ("name", "network", "trained_in")
            },
            [list(variable.shape) for variable in [*model.weights, *model.optimizer.variables]],
            [type(callback).__name__ for callback in self._stateful()],
            [_plain(part, unlisted) for part in [model.optimizer, *keras.tree.flatten(model.loss)]],
        )


def _plain(part: Any, unlisted: Mapping[str, Sequence[str]]) -> Any:
    """Describes a loss or an optimizer, less its name, which Keras numbers anew."""
    if not hasattr(part, "get_config"):
        return getattr(part, "__name__", part if isinstance(part, str) else None)
    left_out = unlisted.get(type(part).__name__, ())
    settings = [(k, v) for k, v in part.get_config().items() if k not in left_out]
    return [
        type(part).__name__,
        {k: v for k, v in settings if isinstance(v, int | float) or k == "reduction"},
    ]


def _state_of(callback: Any) -> Any:
    if hasattr(callback, "get_state"):
        return callback.get_state()
    names = next(names for kind, names in _STOCK_STATE.items() if isinstance(callback, kind))
    return {name: getattr(callback, name) for name in names}


def _write(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if not hasattr(value, "shape"):
            return value
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"__array__": name}

    manifest = json.dumps(keras.tree.map_structure(set_aside, state))
    with files.replacing(path) as draft:
        np.savez(draft, allow_pickle=False, manifest=manifest, **arrays)


def _read(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            state = json.loads(
                str(stored["manifest"]),
                object_hook=lambda d: stored[d["__array__"]][()] if "__array__" in d else d,
            )
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged. Delete it to start again.") from error
    files.check_format(path, state["format"], _FORMAT)
    return state
