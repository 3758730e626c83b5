"""Batches with equally many examples of each of their domains, at known positions."""

import abc
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import files, seeds
from mldg_tf.data.batching import sampling
from mldg_tf.data.batching.examples import Examples, Rows, rows_by_name
from mldg_tf.engine.programs import Pooled, map_arrays
from mldg_tf.errors import UserError, check_at_least

_PROBED_BATCHES = 2
_DRAWS_AHEAD = 64  # Steps whose domains a stream draws at a time.


class Episodes(abc.ABC):
    """An endless series of batches `({"x": x, "domain": ids}, y, sample_weight)`.

    A batch is flat: `per_domain` examples of one domain, then of the next, for
    `domains_per_batch` domains in random order. The ids index `names`.
    """

    def __init__(self, names: list[str], domains_per_batch: int, per_domain: int, size: int | None):
        check_at_least(1, per_domain=per_domain)
        self.names = names
        self.domains_per_batch = domains_per_batch
        self.per_domain = per_domain
        self.batch_size = domains_per_batch * per_domain
        self.steps_per_epoch = size and math.ceil(size / self.batch_size)

    @property
    def layout(self) -> tuple[Any, ...]:
        """What a compiled step takes for granted."""
        return len(self.names), self.domains_per_batch, self.per_domain

    @abc.abstractmethod
    def block(self, seed: int, first_step: int, count: int) -> Any:
        """Returns `count` batches, stacked on a new first axis."""

    @abc.abstractmethod
    def sample(self, seed: int, count: int) -> Any:
        """Like `block`, for measurements: it takes nothing away from training."""

    def pooled(self, seed: int, first_step: int, count: int, most: int) -> Pooled:
        """Returns the same batches as rows of a pool, which has room for `most` batches."""
        return Pooled.of(self.block(seed, first_step, count), most)

    def fingerprint(self) -> str:
        """Tells other data from this by the layout and a few batches."""
        arrays = [a for a in keras.tree.flatten(self.sample(0, _PROBED_BATCHES)) if a is not None]
        hashes = (pd.util.hash_array(array.ravel()).tobytes() for array in arrays)
        return files.fingerprint(self.names, self.per_domain, self.steps_per_epoch, *hashes)

    def _draw_domains(self, seed: int, first_step: int, count: int) -> np.ndarray:
        steps = first_step + np.arange(count)
        return sampling.draw_domains(seed, steps, len(self.names), self.domains_per_batch)


class ArrayEpisodes(Episodes):
    """Episodes over arrays. Any step's batch can be had without those before it."""

    def __init__(self, examples: Examples, batch_size: int, domains_per_batch: int | None = None):
        rows = rows_by_name(examples.domains)
        in_batch = sampling.domains_in_batch(len(rows), domains_per_batch, batch_size)
        super().__init__(list(rows), in_batch, batch_size // in_batch, len(examples))
        self._examples = examples
        self._rows = np.concatenate(list(rows.values()))
        self._sizes = np.array([len(r) for r in rows.values()])
        self._ids = np.empty(len(examples), np.int32)
        self._ids[self._rows] = np.repeat(np.arange(len(rows)), self._sizes)
        self._pools: dict[int, Any] = {}

    def block(self, seed: int, first_step: int, count: int) -> Any:
        rows = self.draw_rows(seed, first_step + np.arange(count))
        return map_arrays(lambda a: a.reshape(*rows.shape, *a.shape[1:]), self.at(rows.ravel()))

    def sample(self, seed: int, count: int) -> Any:
        return self.block(seed, 0, count)

    def pooled(self, seed: int, first_step: int, count: int, most: int) -> Pooled:
        """Examples that all fit in the pool are put there once, and only row numbers follow."""
        examples, room = self._examples, most * self.batch_size
        if isinstance(examples.x, Rows) or len(examples) > room:  # The first may vary a row.
            return super().pooled(seed, first_step, count, most)
        if room not in self._pools:
            self._pools = {room: Pooled.filled(self.at(np.arange(len(examples))), room)}
        rows = self.draw_rows(seed, first_step + np.arange(count), ahead=True)
        return Pooled(self._pools[room], rows)

    def draw_rows(self, seed: int, steps: np.ndarray, ahead: bool = False) -> np.ndarray:
        """Maps steps [K] to rows [K, batch]. `ahead` says that the next steps will follow."""
        draw = sampling.draw_ahead if ahead else sampling.draw_batches
        return self._rows[draw(seed, steps, self._sizes, self.domains_per_batch, self.per_domain)]

    def at(self, rows: np.ndarray) -> Any:
        """Returns these rows as one batch."""
        x, y, weight = self._examples.arrays(rows)
        return {"x": x, "domain": self._ids[rows]}, y, weight


class StreamEpisodes(Episodes):
    """Episodes over one `tf.data` set per domain. See `episodes`."""

    def __init__(
        self,
        datasets: Mapping[Any, tf.data.Dataset],
        per_domain: int,
        domains_per_batch: int | None,
        shuffle_buffer: int,
    ):
        _check_datasets(datasets)
        sizes = [int(d.cardinality()) for d in datasets.values()]
        super().__init__(
            [str(name) for name in datasets],
            sampling.domains_in_batch(len(datasets), domains_per_batch),
            per_domain,
            sum(sizes) if min(sizes) > 0 else None,
        )
        self._datasets = list(datasets.values())
        self._shuffle_buffer = shuffle_buffer
        self._position: tuple[int, int] | None = None
        self._batches: Iterator[Any] = iter(())

    def block(self, seed: int, first_step: int, count: int) -> Any:
        if self._position != (seed, first_step):
            self._batches = self._stream(seed, first_step)
        self._position = (seed, first_step + count)
        return _stack(self._batches, count)

    def sample(self, seed: int, count: int) -> Any:
        return _stack(self._stream(seed, 0), count)

    def fingerprint(self) -> str:
        # A user's pipeline may be random, so its batches say nothing.
        return files.fingerprint(self.names, self.per_domain, self.steps_per_epoch)

    def _stream(self, seed: int, first_step: int) -> Iterator[Any]:
        @functools.cache
        def domain_batches(index: int) -> Iterator[Any]:
            order = seeds.derive(seed, "stream", index, first_step)
            passes = self._datasets[index].shuffle(self._shuffle_buffer, seed=order).repeat()
            return passes.batch(self.per_domain).prefetch(1).as_numpy_iterator()

        for start in itertools.count(first_step, _DRAWS_AHEAD):
            for domains in self._draw_domains(seed, start, _DRAWS_AHEAD):
                parts = [next(domain_batches(index)) for index in domains.tolist()]
                joined = map_arrays(lambda *arrays: np.concatenate(arrays), *parts)
                x, y, weight = keras.utils.unpack_x_y_sample_weight(joined)
                ids = np.repeat(domains, self.per_domain).astype(np.int32)
                yield {"x": x, "domain": ids}, y, weight


def episodes(
    datasets: Mapping[Any, tf.data.Dataset],
    per_domain: int = 32,
    domains_per_batch: int | None = None,
    shuffle_buffer: int = 1024,
) -> Episodes:
    """Makes what `fit` needs from data that does not fit in memory.

    Args:
        datasets: For each domain's name, an unbatched set of `(x, y)` or `(x, y, weight)`.
        per_domain: Examples of each domain in a batch.
        domains_per_batch: Domains in a batch. By default all of them, up to 16.
        shuffle_buffer: Examples of each domain held for shuffling.
    """
    return StreamEpisodes(datasets, per_domain, domains_per_batch, shuffle_buffer)


def _stack(batches: Iterator[Any], count: int) -> Any:
    return map_arrays(lambda *arrays: np.stack(arrays), *itertools.islice(batches, count))


def _check_datasets(datasets: Mapping[Any, tf.data.Dataset]) -> None:
    if not isinstance(datasets, Mapping) or not datasets:
        raise UserError(f"`episodes` takes a dict of tf.data sets. Received: {datasets!r}")
    first = next(iter(datasets.values()))
    for name, dataset in datasets.items():
        spec = getattr(dataset, "element_spec", None)
        if not isinstance(spec, tuple) or len(spec) not in (2, 3) or spec != first.element_spec:
            raise UserError(
                "Every domain must be a tf.data set of (x, y) or (x, y, weight), with the same "
                f"shapes and types. Received: {spec or type(dataset).__name__} for {name!r}"
            )
        if all(part.shape.rank and part.shape[0] is None for part in tf.nest.flatten(spec)):
            raise UserError(
                f"`episodes` needs unbatched sets of a fixed shape. Received: {spec} for {name!r}"
            )
        if next(iter(dataset), None) is None:
            raise UserError(f"Domain {name!r} has no examples.")
