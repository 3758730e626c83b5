"""Which domains and examples each training step takes, as a function of seed and step."""

import functools

import numpy as np

from mldg_tf import seeds
from mldg_tf.errors import UserError, check_at_least

DEFAULT_MOST_DOMAINS = 16
_ROWS_AHEAD = 2**14


def domains_in_batch(num_domains: int, asked: int | None, batch_size: int | None = None) -> int:
    """Returns how many domains share a batch: all of them, up to a cap, unless `asked`."""
    check_at_least(1, domains_per_batch=asked, batch_size=batch_size)
    most = min(num_domains, batch_size or num_domains)
    if asked is not None and asked > most:
        raise UserError(
            "`domains_per_batch` can exceed neither the number of domains nor the batch size. "
            f"Received: domains_per_batch={asked}, {num_domains} domains, batch_size={batch_size}"
        )
    return asked or min(most, DEFAULT_MOST_DOMAINS)


def draw_domains(seed: int, steps: np.ndarray, num_domains: int, per_batch: int) -> np.ndarray:
    """Maps steps [K] to distinct domains [K, per_batch], in random order.

    Each round shuffles the domains and deals them into as many whole batches as they fill. The
    order within a batch is the meta-split: the last domains are the meta-test ones.
    """
    rounds, turn = np.divmod(steps, num_domains // per_batch)
    distinct, which = np.unique(rounds, return_inverse=True)
    orders = np.argsort(seeds.mix(seed, "domains", distinct[:, None], np.arange(num_domains)))
    return orders[which[:, None], turn[:, None] * per_batch + np.arange(per_batch)]


def draw_examples(
    seed: int, steps: np.ndarray, domains: np.ndarray, sizes: np.ndarray, per_domain: int
) -> np.ndarray:
    """Maps steps [K] and their domains [K, M] to positions [K, M, per_domain] in those domains.

    A domain is read in passes, each in a new order.
    """
    rounds = steps // (len(sizes) // domains.shape[1])
    read = rounds[:, None, None] * per_domain + np.arange(per_domain)
    passes, position = np.divmod(read, sizes[domains][..., None])
    keys = seeds.mix(seed, "examples", domains[..., None], passes)
    size = np.repeat(sizes[domains].ravel(), per_domain)
    return seeds.shuffled(position.ravel(), size, keys.ravel()).reshape(position.shape)


def draw_batches(
    seed: int, steps: np.ndarray, sizes: np.ndarray, per_batch: int, per_domain: int
) -> np.ndarray:
    """Maps steps [K] to their examples [K, batch], numbered through one domain after another."""
    domains = draw_domains(seed, steps, len(sizes), per_batch)
    starts = (np.cumsum(sizes) - sizes)[domains][..., None]
    positions = starts + draw_examples(seed, steps, domains, sizes, per_domain)
    return positions.reshape(len(steps), -1).astype(np.int32)


def draw_ahead(
    seed: int, steps: np.ndarray, sizes: np.ndarray, per_batch: int, per_domain: int
) -> np.ndarray:
    """Is `draw_batches` for consecutive steps.

    It draws many steps at a time and keeps them: the runs of a study often take the same batches.
    """
    span = max(1, _ROWS_AHEAD // (per_batch * per_domain))
    first, last = steps[0] // span, steps[-1] // span
    layout = (span, tuple(sizes.tolist()), per_batch, per_domain)
    drawn = np.concatenate([_drawn(seed, index, *layout) for index in range(first, last + 1)])
    return drawn[steps - first * span]


@functools.lru_cache(maxsize=64)
def _drawn(
    seed: int, index: int, span: int, sizes: tuple[int, ...], per_batch: int, per_domain: int
) -> np.ndarray:
    steps = index * span + np.arange(span)
    return draw_batches(seed, steps, np.array(sizes), per_batch, per_domain)
