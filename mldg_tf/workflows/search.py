"""Finding the settings for a `fit` of your own."""

from collections.abc import Mapping
from typing import Any

from mldg_tf import data, learners, seeds
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import split_off
from mldg_tf.data.reading import Data
from mldg_tf.errors import UserError
from mldg_tf.learners import fitter, ladder
from mldg_tf.learners.methods import Method
from mldg_tf.models.mldg import is_strong
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.study import searching
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner


def search(
    dataset: Dataset | Data,
    network: Any = None,
    *,
    method: str | Method | None = None,
    variant: str | None = None,
    trials: int = ladder.RUNGS,
    seed: int = 0,
    settings: Mapping[str, float] | None = None,
    **recipe: Any,
) -> dict[str, Any]:
    """Chooses a Keras method's settings by holding sources out. It writes nothing.

    The arguments are those of `mldg_tf.train`. The default method is MLDG.

    Returns:
        Keyword arguments for the `model` class, for the `optimizer` and for `fit`. Under `trials`
        are each trial's `settings`, its `score` on held-out sources, and whether it was `chosen`.
    """
    seeds.check(seed)
    dataset = data.reading.given(dataset, split_off(recipe))
    _, chosen = learners.asked_for(method, variant, settings, recipe, for_one_network=True)
    runner = Runner(dataset, Recipe(network=network, **recipe))
    if not isinstance(chosen, Method):
        raise UserError(f"`search` is for Keras methods, such as mldg. Received: {method}")
    runner.check([chosen], [()])
    if trials < 2 or not runner.search_groups(chosen, ()):
        raise UserError(
            "A search needs two trials, and three sources of which any can be held out and scored."
        )
    job, tried = searching.searched(
        runner, Job(chosen, runner.default_settings(chosen), seed, ()), trials
    )
    start, own, sources = runner.start, dict(job.settings), len(dataset.rows)
    decay, least_steps, share = (own.pop(name, 0) for name in (*ladder.TRAINING, ladder.SHARE))
    if share:
        own["num_meta_test"] = start.num_meta_test(sources, share)
    batch_size = start.batch_size(sources)
    optimizer = {
        "learning_rate": own.pop("learning_rate"),
        "weight_decay": decay or None,
        "global_clipnorm": fitter.LONGEST_GRADIENT if is_strong(own) else None,
    }
    fit = {
        "batch_size": batch_size,
        "epochs": (job.keep or 0) + 1,
        "steps_per_epoch": start.schedule(len(dataset), batch_size, least_steps)[1],
        "domains_per_batch": runner.recipe.domains_per_batch,
    }
    model = {**chosen.options_on(start), **own}
    return {"model": model, "optimizer": optimizer, "fit": fit, "trials": tried}
