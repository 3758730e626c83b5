import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mldg_tf import UserError, data
from mldg_tf.data.batching import splits
from mldg_tf.data.batching.episodes import ArrayEpisodes
from mldg_tf.data.batching.examples import Examples

SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=6)
SEEDS = st.integers(0, 2**31)


def numbered(sizes):
    domains = np.repeat(np.arange(len(sizes)), sizes)
    return Examples.of(np.arange(len(domains)), domains, None, domains)


@given(SIZES, st.integers(1, 7), SEEDS)
def test_each_domain_is_read_in_whole_passes(sizes, per_domain, seed):
    examples = numbered(sizes)
    inputs, y, _ = ArrayEpisodes(examples, per_domain * len(sizes)).block(seed, 0, 90)
    np.testing.assert_array_equal(inputs["domain"], y)
    for domain, size in enumerate(sizes):
        read = inputs["x"][y == domain]
        assert len(read) == 90 * per_domain
        passes = np.sort(read[: len(read) // size * size].reshape(-1, size))
        assert (passes == np.flatnonzero(examples.domains == domain)).all()


@given(st.integers(2, 60), st.integers(1, 60), SEEDS, st.integers(1, 19))
def test_a_batch_has_distinct_domains_and_depends_only_on_seed_and_step(count, asked, seed, cut):
    asked = min(asked, count)
    episodes = ArrayEpisodes(numbered([5] * count), 2 * asked, asked)
    whole, tail = episodes.block(seed, 0, 20)[0], episodes.block(seed, cut, 20 - cut)[0]
    np.testing.assert_array_equal(whole["x"][cut:], tail["x"])
    np.testing.assert_array_equal(whole["domain"][:, ::2], whole["domain"][:, 1::2])
    assert all(len(set(row)) == asked for row in whole["domain"])


def test_pooled_batches_are_the_block_whether_or_not_the_examples_fit():
    for batch_size in (4000, 4):  # The first crosses from one drawing ahead into the next.
        batches = ArrayEpisodes(numbered([30, 7, 19]), batch_size, 2)
        found, (inputs, y, _) = batches.pooled(1, 3, 7, 9), batches.block(1, 3, 7)
        np.testing.assert_array_equal(found.pool[1].numpy()[found.rows], y)
        for key, expected in inputs.items():
            np.testing.assert_array_equal(found.pool[0][key].numpy()[found.rows], expected)


def test_passes_differ_and_many_domains_are_capped_and_covered():
    passes = ArrayEpisodes(numbered([30]), 30).block(0, 0, 50)[0]["x"]
    assert len(np.unique(passes, axis=0)) == 50
    episodes = ArrayEpisodes(numbered([3] * 100), 64)
    assert (episodes.domains_per_batch, episodes.per_domain) == (16, 4)
    assert len(np.unique(episodes.block(0, 0, 60)[1])) == 100


def test_streams_are_balanced_and_labelled():
    sets = {n: tf.data.Dataset.range(3 + 9 * n).map(lambda x, n=n: (x, n)) for n in range(3)}
    inputs, y, _ = data.episodes(sets, per_domain=4).block(0, 0, 20)
    np.testing.assert_array_equal(inputs["domain"], y)
    assert (np.sort(y) == np.repeat([0, 1, 2], 4)).all()
    assert set(y[:, -1]) == {0, 1, 2}
    with pytest.raises(UserError, match="'b' has no examples"):
        data.episodes({"a": sets[0], "b": sets[0].take(0)})


@given(st.lists(st.integers(10, 200), min_size=2, max_size=4), SEEDS)
def test_split_is_stratified_within_each_domain_and_ignores_the_others(sizes, seed):
    domains = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.random.default_rng(seed).integers(0, 3, len(domains))
    held = splits.validation_mask(domains, 0.1, seed, labels)
    for domain, size in enumerate(sizes):
        own = domains == domain
        share = held[own].mean()
        assert abs(held[own].sum() - size / 10) <= 0.5
        for label in range(3):
            assert (
                abs(held[own & (labels == label)].sum() - share * (labels[own] == label).sum())
                < 1.01
            )
    rest = domains > 0
    np.testing.assert_array_equal(
        splits.validation_mask(domains[rest], 0.1, seed, labels[rest]), held[rest]
    )


@given(SEEDS)
def test_groups_stay_on_one_side_across_domains(seed):
    random = np.random.default_rng(seed)
    domains, groups = random.integers(0, 3, 300), random.integers(0, 40, 300)
    held = splits.validation_mask(domains, 0.1, seed, groups=groups)
    assert not set(groups[held]) & set(groups[~held])
    assert set(domains[held]) == set(domains[~held]) == {0, 1, 2}


def test_too_small_a_domain_is_named():
    with pytest.raises(UserError, match=r"'tiny' has 2 examples.*0\.1"):
        splits.validation_mask(np.array(["tiny"] * 2 + ["big"] * 20), 0.1, 0)
