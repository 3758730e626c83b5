"""The learners, by the names that `--method` takes."""

import dataclasses
from typing import Any

import keras

from mldg_tf import baselines
from mldg_tf.errors import UserError, check_choice, listing
from mldg_tf.learners.auto import Auto
from mldg_tf.learners.base import Learner, Settings
from mldg_tf.learners.methods import COMMON_SETTINGS, MLDG_OPTIONS, Method
from mldg_tf.learners.stock.linear import Constant, Linear
from mldg_tf.learners.stock.trees import Boosting, Forest
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG
from mldg_tf.networks import small

BY_NAME: dict[str, Learner] = {
    "auto": Auto(),
    "constant": Constant(),
    "linear": Linear(),
    "forest": Forest(),
    "boosting": Boosting(),
    "erm": Method(ERM),
    "mldg": Method(MLDG),
    "mldg-gc": Method(MLDG, {"variant": "gc"}),
    "mldg-gn": Method(MLDG, {"variant": "gn"}),
    **{name: Method(model) for name, model in baselines.BY_NAME.items()},
}


def resolve(name: str | Learner, variant: str | None = None, **options: Any) -> tuple[str, Learner]:
    """Returns a method and its full name. `options` are further arguments of `MLDG`."""
    if isinstance(name, Learner):
        if variant or options:
            raise UserError(
                f"Give {listing(['variant'] if variant else options)} to the Method itself."
            )
        return "own", name
    name = name.strip().lower().replace("_", "-")
    check_choice("`method`", name, BY_NAME)
    method = BY_NAME[name]
    options = {k: v for k, v in {"variant": variant, **options}.items() if v is not None}
    if not options:
        return name, method
    if not isinstance(method, Method) or method.model is not MLDG:
        raise UserError(f"{listing(options)} can be set only for method mldg. Received: {name}")
    if variant and method.options.get("variant", variant) != variant:
        raise UserError(f"Method {name} conflicts with variant={variant}.")
    method = Method(method.model, {**method.options, **options})
    method.build(keras.Sequential())  # Refuses meaningless options before any slow work.
    return (f"mldg-{variant}" if variant not in (None, "vanilla") else name), method


def asked_for(
    method: str | Learner | None,
    variant: str | None,
    settings: Settings | None,
    options: dict[str, Any],
    for_one_network: bool = False,
) -> tuple[str, Learner]:
    """Returns the learner that a user's arguments mean, and takes its own out of `options`.

    Without a method that is `auto`, unless these or other arguments are `for_one_network`.
    """
    own = {key: options.pop(key) for key in MLDG_OPTIONS if key in options}
    settings = {**(settings or {}), **{k: options.pop(k) for k in COMMON_SETTINGS if k in options}}
    for_one_network = bool(
        for_one_network
        or variant
        or own
        or settings.keys() - {"learning_rate"}
        or options.get("network") is not None
        or options.get("backbone") in small.BUILDERS
        or (options.get("tune", "none"), options.get("ensemble", 1)) != ("none", 1)
    )
    method = method or ("mldg" if for_one_network else "auto")
    name, chosen = resolve(method, variant, **own)
    return name, dataclasses.replace(chosen, settings={**chosen.settings, **settings})  # type: ignore[type-var]
