"""The MLDG step, for any model that can turn a batch into the losses F and G."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from mldg_tf.engine import exact_gradients, replicas
from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError, check_at_least, check_choice, listing
from mldg_tf.meta import derivatives
from mldg_tf.meta.derivatives import Loss, Weights
from mldg_tf.meta.objectives import MetaProblem, get_objective
from mldg_tf.models.stepped import Setting, SteppedModel


class MetaLearner(SteppedModel):
    """Holds the outer tape. A subclass gives `meta_losses`. See `MLDG` for the arguments."""

    alpha = Setting()
    beta = Setting()
    search_space: ClassVar = {"alpha": (0.1, 10.0), "beta": (0.1, 10.0)}
    least_domains = 2

    def __init__(
        self,
        network: keras.Model,
        variant: str = "vanilla",
        alpha: float | None = None,
        beta: float | None = None,
        num_meta_test: int = 1,
        second_order: bool = True,
        inner_steps: int = 1,
        adapt: Sequence[str | keras.Layer] | str | keras.Layer | None = None,
        **kwargs: Any,
    ):
        objective = get_objective(variant)
        check_at_least(1, num_meta_test=num_meta_test, inner_steps=inner_steps)
        if variant in ("gc", "gn") and not second_order:
            raise UserError(
                "Only `vanilla` has a first-order form: without second derivatives the penalty "
                f"has no gradient. Received: variant={variant!r}, second_order=False"
            )
        if variant == "gc" and inner_steps > 1:
            raise UserError(f"`gc` takes no inner step. Received: inner_steps={inner_steps}")
        super().__init__(network, **kwargs)
        self.variant, self.num_meta_test = variant, num_meta_test
        self.second_order, self.inner_steps = second_order, inner_steps
        self.alpha = objective.alpha if alpha is None else alpha
        self.beta = objective.beta if beta is None else beta
        layers = None if adapt is None else keras.tree.flatten(adapt)
        self.adapted_layers = layers and tuple(getattr(layer, "name", layer) for layer in layers)
        self.objective_mean = keras.metrics.Mean(name="meta_objective")

    @classmethod
    def default_settings(cls, **options: Any) -> dict[str, Any]:
        objective = get_objective(options.get("variant", "vanilla"))
        return {"alpha": objective.alpha, "beta": objective.beta}

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with exact_gradients.in_force():
            with tf.GradientTape() as outer:
                problems = [self.meta_problem(task) for task in self.tasks(data)]
                formula = get_objective(self.variant).formula  # Holds the inner tape.
                objective = tf.add_n(list(map(formula, problems))) / len(problems)
            self.minimize(outer, objective)
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # An overflow in the inner gradient is no divergence: the optimizer skips that step.
            finite = tf.math.is_finite(objective)
            self.objective_mean.update_state(tf.where(finite, objective, 0), finite)
        else:
            self.objective_mean.update_state(objective)
        return self.commit(problems[0].train_loss)

    def tasks(self, batch: Any) -> list[Any]:
        """Returns the parts of a batch that each take an inner step of their own."""
        return [batch]

    def layout(self, batches: Any) -> Any:
        return super().layout(batches), self.num_meta_test

    def commit(self, train_loss: Any) -> dict[str, tf.Tensor]:
        return train_loss.commit()

    def get_metrics_result(self) -> dict[str, tf.Tensor]:
        logs = super().get_metrics_result()
        return {name: value for name, value in logs.items() if name != "meta_objective"}

    def training_logs(self) -> dict[str, tf.Tensor]:
        return super().get_metrics_result()  # Only training has a split, and so an objective.

    def value_and_grad(self, loss: Loss, weights: Weights) -> tuple[tf.Tensor, Weights]:
        """The inner gradient: of first or second order, and the same on every replica."""
        scale = self.optimizer.scale_loss(1.0)
        value, grads = derivatives.value_and_grad(
            loss, weights, second_order=self.second_order, scale=scale
        )
        return value, replicas.mean(grads)

    def meta_problem(self, batch: Any) -> MetaProblem:
        variables = self.adapted_variables()
        train_loss, test_loss = self.meta_losses(batch, variables, self.num_meta_test)
        return MetaProblem(
            train_loss,
            test_loss,
            weights=self.inner_weights(variables),
            alpha=self.setting("alpha"),
            beta=self.setting("beta"),
            inner_steps=self.inner_steps,
            value_and_grad=self.value_and_grad,
        )

    def inner_weights(self, variables: Sequence[keras.Variable]) -> Weights:
        """Returns theta, as the losses take it."""
        return [tf.identity(variable.value) for variable in variables]

    def adapted_variables(self) -> list[keras.Variable]:
        """Returns the variables that the inner step moves."""
        if self.adapted_layers is None:
            return self.network.trainable_weights
        layers = [layer for layer in layers_of(self.network) if layer.trainable_weights]
        for name in self.adapted_layers or [None]:
            check_choice("Each layer in `adapt`", name, [layer.name for layer in layers])
        chosen = [layer for layer in layers if layer.name in self.adapted_layers]
        return list({id(v): v for layer in chosen for v in layer.trainable_weights}.values())

    def prepare(self, batch: Any) -> None:
        self.check_split()
        super().prepare(batch)

    def check_split(self) -> None:
        names, in_batch = self.episodes.names, self.episodes.domains_per_batch
        if self.num_meta_test >= in_batch:
            raise UserError(
                "`num_meta_test` must leave one of a batch's domains for meta-training. "
                f"Received: num_meta_test={self.num_meta_test}, with {in_batch} of these domains "
                f"in a batch: {listing(names)}"
            )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "variant": self.variant,
            "num_meta_test": self.num_meta_test,
            "second_order": self.second_order,
            "inner_steps": self.inner_steps,
            "adapt": self.adapted_layers and list(self.adapted_layers),
        }
