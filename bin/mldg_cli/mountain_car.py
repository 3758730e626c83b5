"""The paper's mountain-car experiment: six methods, in ten draws of nine mountain heights."""

from mldg_cli import options

options.define("experiments.control.run", *options.CONTROL)


def main() -> None:
    from mldg_cli import printing
    from mldg_tf.experiments import mountain_car

    printing.control(mountain_car.run(**options.given(*options.CONTROL)))
