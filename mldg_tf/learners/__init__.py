"""The learners, by the names that `--method` takes."""

from typing import Any

import keras

from mldg_tf import baselines
from mldg_tf.errors import UserError, check_choice, listing
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import Method
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG

BY_NAME: dict[str, Learner] = {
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
