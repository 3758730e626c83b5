"""A plain shuffled `fit` on all sources together."""

import dataclasses

import keras
import numpy as np

from mldg_tf.data.batching.episodes import ArrayEpisodes, Episodes
from mldg_tf.data.batching.examples import Examples
from mldg_tf.errors import UserError
from mldg_tf.models.erm import ERM


@keras.saving.register_keras_serializable(package="mldg_tf")
class Pooled(ERM):
    """Descends the mean loss over examples, so a large domain weighs more than a small one.

    This is the Deep-All baseline of https://arxiv.org/abs/1710.03463.
    """

    runs_on_replicas = False

    def make_episodes(
        self, examples: Examples, batch_size: int, domains_per_batch: int | None
    ) -> Episodes:
        one_domain = np.zeros(len(examples), int)
        return ArrayEpisodes(dataclasses.replace(examples, domains=one_domain), batch_size)

    def prepare(self, batch: object) -> None:
        if len(self.episodes.names) > 1:
            raise UserError("`episodes(...)` balances the domains. Give `Pooled` arrays instead.")
        super().prepare(batch)
