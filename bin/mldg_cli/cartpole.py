"""The cart-pole experiments: six methods, in ten random draws of sources and held-out domains."""

from mldg_cli import options

options.define("experiments.control.run", *options.CONTROL)
options.define("experiments.cartpole.run", "vary")


def main() -> None:
    from mldg_cli import printing
    from mldg_tf.experiments import cartpole

    printing.control(cartpole.run(**options.given("vary", *options.CONTROL)))
