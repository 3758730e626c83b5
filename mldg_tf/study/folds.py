"""Which domains each fold holds out."""

from collections.abc import Sequence

from mldg_tf import seeds
from mldg_tf.errors import UserError

_MOST_FOLDS = 12
_REHEARSED_FOLDS = 5  # Choosing within each of k folds takes k (k + 1) / 2 fits.


def make_folds(domains: Sequence[str], folds: int | None) -> list[tuple[str, ...]]:
    """Holds out each domain in turn or, with more domains than folds, fixed groups of them."""
    if folds == 0:
        return []
    if len(domains) < 2:
        raise UserError(f"The only domain, {domains[0]!r}, cannot be held out. Pass folds=0.")
    count = min(len(domains), _MOST_FOLDS) if folds is None else folds
    if not 2 <= count <= len(domains):
        raise UserError(
            f"`folds` must be 0, or from 2 to the {len(domains)} domains. Received: {folds}"
        )
    # Neighbouring names are often alike, so groups are dealt in a shuffled order.
    order = seeds.generator("folds").permutation(len(domains))
    groups = sorted(sorted(order[start::count]) for start in range(count))
    return [tuple(domains[index] for index in group) for group in groups]


def few_folds(domains: Sequence[str]) -> list[tuple[str, ...]]:
    return make_folds(domains, min(len(domains), _REHEARSED_FOLDS)) if len(domains) > 1 else []


def search_groups(sources: Sequence[str]) -> list[tuple[str, ...]]:
    """Holds out each of a few sources, or else a third of them at a time."""
    return make_folds(sources, len(sources) if len(sources) <= _REHEARSED_FOLDS else 3)


def rehearsal_folds(domains: Sequence[str], sources: Sequence[str]) -> list[tuple[str, ...]]:
    """Groups the sources as all domains are grouped, unless that leaves too few groups."""
    kept = set(sources)
    folds = [own for fold in few_folds(domains) if (own := tuple(n for n in fold if n in kept))]
    return (
        folds if len(folds) >= min(len(sources), _REHEARSED_FOLDS - 1) > 1 else few_folds(sources)
    )
