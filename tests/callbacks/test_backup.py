import keras
import numpy as np
import pytest

from mldg_tf import MLDG, UserError, callbacks, rl
from mldg_tf.callbacks import backup
from tests.samples import blobs, compiled, flat, mlp

X, Y, SITE = blobs()
NOISY = np.where(np.arange(len(Y)) % 4, Y, (Y + 1) % 3)


class KilledError(Exception):
    pass


def dying_at(epoch):
    def die(now, logs):
        if now == epoch:
            raise KilledError

    return keras.callbacks.LambdaCallback(on_epoch_end=die)


def supervised(folder, epoch=None, seed=5, x=X, **compiling):
    model = compiled(
        MLDG(mlp(keras.layers.Dropout(0.3), keras.layers.BatchNormalization()), seed=seed),
        0.1,
        **compiling,
    )
    hooks = [
        callbacks.BackupAndRestore(folder),
        callbacks.WeightAveraging(0.1),
        callbacks.MetaSchedule(alpha=lambda e: 0.02 * e),
        keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.8, min_delta=0.05),
        keras.callbacks.EarlyStopping(patience=4, min_delta=0.05, restore_best_weights=True),
        dying_at(epoch),
    ]
    model.fit(x, NOISY, domains=SITE, epochs=20, validation_split=0.3, callbacks=hooks, verbose=0)
    return model


def agent(folder, epoch=None):
    keras.utils.set_random_seed(0)
    poles = rl.CartPole({"a": {}, "b": {"length": 1}}, max_steps=30)
    model = rl.MLDG(poles.network((8,)), seed=5)
    model.compile("adam", jit_compile=False)
    model.fit(
        poles, 4, 3, callbacks=[callbacks.BackupAndRestore(folder), dying_at(epoch)], verbose=0
    )
    return model


@pytest.mark.parametrize("train", [supervised, agent])
def test_a_resumed_run_is_bit_identical(train, tmp_path):
    unbroken = train(tmp_path)
    assert not any(tmp_path.iterdir())
    with pytest.raises(KilledError):
        train(tmp_path, epoch=3)
    resumed = train(tmp_path, epoch=2)  # It would die again, had it started over.
    np.testing.assert_array_equal(flat(resumed), flat(unbroken))
    assert resumed.history.history == unbroken.history.history


@pytest.mark.slow
def test_a_failed_write_keeps_the_last_backup_and_other_data_is_refused(tmp_path, monkeypatch):
    def disk_full(path, **_):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with pytest.raises(KilledError):
        supervised(tmp_path, epoch=2)
    before = (tmp_path / "backup.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(backup.np, "savez", disk_full)
        with pytest.raises(OSError, match="No space"):
            supervised(tmp_path, seed=None)  # A drawn seed gives way to the backup's.
    assert (tmp_path / "backup.npz").read_bytes() == before
    with pytest.raises(UserError, match="other data"):
        supervised(tmp_path, x=X + 1)
    with pytest.raises(UserError, match="other data, settings"):
        supervised(tmp_path, loss="sparse_categorical_crossentropy")
