"""Our PPO beside Stable-Baselines3's, with the same settings, network and environment steps."""

import functools
import time
from typing import Any

import numpy as np

# Slots and updates, for 96,000 and 100,000 steps.
BUDGETS = {"Pendulum-v1": (8, 60), "Acrobot-v1": (4, 50)}
SEEDS, _EPISODES = 5, 30
_RATE, _DISCOUNT, _TRACE, _EPOCHS, _MINIBATCHES = 1e-3, 0.97, 0.95, 10, 8
_trainers: dict[Any, Any] = {}


def run(contender: str, environment: str, seed: int) -> tuple[float, float]:
    """Returns the seconds of training, and the return. The first seed also compiles."""
    import gymnasium

    if (key := (contender, environment)) not in _trainers:
        _trainers[key] = (_peer if contender == "sb3" else _ours)(*key)
    start = time.perf_counter()
    act = _trainers[key](seed)
    seconds, returns = time.perf_counter() - start, np.zeros(_EPISODES)
    envs, live = gymnasium.make_vec(environment, _EPISODES, "sync"), np.ones(_EPISODES, bool)
    seen, _ = envs.reset(seed=1000)
    while live.any():
        seen, reward, terminated, truncated, _ = envs.step(act(seen))
        returns += live * reward
        live &= ~(terminated | truncated)
    return seconds, float(returns.mean())


def _ours(contender: str, environment: str) -> Any:
    import gymnasium
    import keras

    from mldg_tf import rl, seeds

    physics = {"Pendulum-v1": rl.Pendulum, "Acrobot-v1": rl.Acrobot}[environment]({"usual": {}})
    through = rl.GymnasiumDomains({"usual": functools.partial(gymnasium.make, environment)})
    domains = physics if contender == "compiled" else through
    (slots, updates) = BUDGETS[environment]
    ppo = rl.PPO(discount=_DISCOUNT, trace=_TRACE, epochs=_EPOCHS, minibatches=_MINIBATCHES)
    agent = rl.All(domains.network(activation="tanh"), algorithm=ppo)
    agent.compile(keras.optimizers.Adam(_RATE, global_clipnorm=0.5))
    agent.remember(domains)

    def train(seed: int) -> Any:
        with seeds.initializers(seed):
            agent.restart(seed, ppo.prepared(domains.network(activation="tanh")).get_weights())
        agent.fit(domains, steps_per_epoch=updates, episodes_per_domain=slots, verbose=0)
        return agent.act

    return train


def _peer(_: str, environment: str) -> Any:
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)  # Its small networks are slower on more.
    (slots, updates), horizon = BUDGETS[environment], gymnasium.spec(environment).max_episode_steps

    def train(seed: int) -> Any:
        envs = VecNormalize(make_vec_env(environment, slots, seed), gamma=_DISCOUNT)
        sizes = {"n_steps": horizon, "batch_size": slots * horizon // _MINIBATCHES}
        settings = {"n_epochs": _EPOCHS, "gamma": _DISCOUNT, "gae_lambda": _TRACE, **sizes}
        model = PPO("MlpPolicy", envs, _RATE, seed=seed, device="cpu", **settings)
        model.learn(updates * slots * horizon)
        return lambda seen: model.predict(envs.normalize_obs(seen), deterministic=True)[0]

    return train
