"""`shortcut`: made-up spectra whose baseline gives the class away, differently at each site.

The class is a single or a double peak. Each site measured each class in six sessions,
and each session has a baseline of its own. Learning the baselines by heart fits the sources
perfectly, and is worth nothing at a new site.
"""

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.dataset import MOST_DOMAINS, Dataset, assemble
from mldg_tf.data.kinds import Array
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import check_range

SOURCES = 15
CLASSES = ("double", "single")
_SESSIONS, _PER_SESSION = 6, 10
_PER_CLASS = _SESSIONS * _PER_SESSION
_GRID = np.linspace(0, 1, 48)
_BASELINES = np.cos(np.pi * np.arange(6)[:, None] * _GRID)
_HEIGHT, _WIDTH, _NOISE = 0.6, 0.04, 0.05


def spectra(site: int) -> np.ndarray:
    """Returns one site's spectra as [classes, examples, channels]."""
    random = seeds.generator("shortcut", site)
    centres = random.uniform(0.25, 0.75, (2, _PER_CLASS, 1))

    def peak(centre: np.ndarray) -> np.ndarray:
        return _HEIGHT * np.exp(-0.5 * ((_GRID - centre) / _WIDTH) ** 2)

    double = 0.6 * (peak(centres[0] - 1.5 * _WIDTH) + peak(centres[0] + 1.5 * _WIDTH))
    baselines = random.uniform(-1, 1, (2, _SESSIONS, len(_BASELINES))) @ _BASELINES
    clean = np.stack([double, peak(centres[1])]) + baselines.repeat(_PER_SESSION, axis=1)
    return random.normal(clean, _NOISE).astype(np.float32)


def read(options: ReadOptions) -> Dataset:
    """Makes one site more than `sources`, since one is held out."""
    check_range(1, MOST_DOMAINS - 1, sources=options.sources)
    sites = range((options.sources or SOURCES) + 1)
    x = np.concatenate([spectra(site).reshape(-1, len(_GRID)) for site in sites])
    labels = np.tile(np.repeat(CLASSES, _PER_CLASS), len(sites))
    domains = np.repeat([f"site{site + 1}" for site in sites], 2 * _PER_CLASS)
    return assemble("shortcut", Array(x), labels, domains, options)
