"""Reinforcement learning, where a domain is an environment."""

from mldg_tf.rl.acrobot import Acrobot
from mldg_tf.rl.agents import MLDG, All, RandomSource, UndoBias
from mldg_tf.rl.cartpole import CartPole
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.families import family
from mldg_tf.rl.gymnasium_domains import GymnasiumDomains
from mldg_tf.rl.hinted_cartpole import HintedCartPole
from mldg_tf.rl.mountain_car import MountainCar
from mldg_tf.rl.pendulum import Pendulum
from mldg_tf.rl.playing import play
from mldg_tf.rl.ppo import PPO
from mldg_tf.rl.q_learning import QLearning
from mldg_tf.rl.reinforce import Reinforce

__all__ = [
    "MLDG",
    "PPO",
    "Acrobot",
    "All",
    "CartPole",
    "Environments",
    "GymnasiumDomains",
    "HintedCartPole",
    "MountainCar",
    "Pendulum",
    "QLearning",
    "RandomSource",
    "Reinforce",
    "UndoBias",
    "family",
    "play",
]
