"""A GIF of a policy playing one episode in Gymnasium's environment."""

import io
import math
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageDraw

from mldg_tf.rl import mountain_car
from mldg_tf.rl.physics import Physics
from mldg_tf.rl.playing import Policy

_WIDTH, _HEIGHT = 400, 240
_STEPS_PER_FRAME = 2
_MILLISECONDS = 40


def gif(
    policy: Policy,
    domains: Physics,
    name: str,
    draw: Callable[[np.ndarray, Mapping[str, float]], Image.Image],
) -> bytes:
    frames, ended = [], False
    with domains.make(name) as env:
        observation, _ = env.reset(seed=0)
        while not ended:
            frames.append(draw(observation, domains.domains[name]))
            ImageDraw.Draw(frames[-1]).text(
                (8, 6), f"held out: {name}, step {len(frames)}", "black"
            )
            observation, _, terminated, truncated, _ = env.step(int(policy(observation[None])[0]))
            ended = terminated or truncated
    first, *rest = frames[::_STEPS_PER_FRAME]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=_MILLISECONDS, loop=0)
    return buffer.getvalue()


def draw_cartpole(observation: np.ndarray, parameters: Mapping[str, float]) -> Image.Image:
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen, floor, length = ImageDraw.Draw(image), _HEIGHT - 25, 2 * parameters["length"]
    scale = min(_WIDTH / 5.6, (floor - 30) / length)
    x, angle = _WIDTH / 2 + scale * observation[0], observation[2]
    pen.line([_WIDTH / 2 - 2.4 * scale, floor, _WIDTH / 2 + 2.4 * scale, floor], "grey", 2)
    pen.rectangle([x - 14, floor - 8, x + 14, floor + 8], "black")
    tip = x + scale * length * math.sin(angle), floor - scale * length * math.cos(angle)
    pen.line([(x, floor), tip], "peru", 5)
    return image


def draw_mountain_car(observation: np.ndarray, parameters: Mapping[str, float]) -> Image.Image:
    def point(x: float) -> tuple[float, float]:
        across = (x - mountain_car.LEFT) / (mountain_car.RIGHT - mountain_car.LEFT)
        height = 24_000 * parameters["gravity"] * (1 + math.sin(3 * x))
        return _WIDTH * across, _HEIGHT - 20 - height

    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen = ImageDraw.Draw(image)
    pen.line([point(x) for x in np.linspace(mountain_car.LEFT, mountain_car.RIGHT, 80)], "grey", 2)
    (flag_x, flag_y), (x, y) = point(mountain_car.GOAL), point(float(observation[0]))
    pen.line([flag_x, flag_y, flag_x, flag_y - 25], "green", 3)
    pen.circle((x, y - 8), 8, "black")
    return image
