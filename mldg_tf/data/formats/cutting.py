"""Where a long table of samples is cut into windows."""

import numpy as np
import pandas as pd

from mldg_tf.data import columns, names
from mldg_tf.data.columns import Date, Number
from mldg_tf.data.formats.table_files import TableFile
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError

_GAP = 1.5  # Times a long usual step. One lost sample is then a gap, and jitter is not.


def cut(
    table: pd.DataFrame, file: TableFile, roles: tuple[str | None, ...], length: int
) -> np.ndarray:
    """Returns the positions [windows, length] of rows, given the columns that end a window.

    `roles` are the columns of the domain, the group, the recording, the time and the class.
    """
    domain, group, recording, time, label = roles
    sites, groups, recordings, classes = (
        pd.factorize(pd.Series(names.texts(table[name])).str.casefold())[0]
        if name
        else np.zeros(len(table), int)
        for name in (domain, group, recording, label)
    )
    seconds = _seconds(table[time], file.options) if time else np.arange(len(table), dtype=float)
    order = np.lexsort((seconds, recordings, groups, sites))
    steps = pd.Series(np.diff(seconds[order], prepend=np.nan))
    new = np.any(
        [np.diff(codes[order], prepend=-1) != 0 for codes in (sites, groups, recordings)], axis=0
    )
    if time:
        # Sorting would interleave them. A coarse clock repeats its times in the file too.
        if (steps[~new] == 0).mean() > 0.25 + np.mean(np.diff(seconds) == 0):
            raise UserError(
                f"In {file.path}, time starts again within a recording. Give each recording a "
                "name of its own, or pass the group_column that tells them apart."
            )
        usual = (
            steps.where(~new & (steps > 0))
            .groupby(sites[order])
            .transform("quantile", 0.9, "lower")
        )
        new |= (steps > _GAP * usual).to_numpy()
    starts = np.flatnonzero(new | (np.diff(classes[order], prepend=-1) != 0))
    sizes = np.diff(starts, append=len(order))
    within = np.arange(len(order)) - np.repeat(starts, sizes)
    rows = order[within < np.repeat(sizes - sizes % length, sizes)].reshape(-1, length)
    if not len(rows):
        raise UserError(
            f"{file.path} has no {length} samples in a row, of one recording and label and without "
            f"a gap in time. The longest stretch has {sizes.max(initial=0)}."
        )
    return rows


def _seconds(cells: pd.Series, options: ReadOptions) -> np.ndarray:
    kind = columns.recognised(cells, options)
    if not isinstance(kind, Number):
        raise UserError(
            f"Column {cells.name!r} holds neither numbers nor times, so it cannot order samples."
        )
    seconds = kind.parse(cells, options)
    if isinstance(kind, Date):
        seconds = (seconds - np.datetime64(0, "s")) / np.timedelta64(1, "s") + _unread(cells)
    if np.isnan(seconds).any():
        raise UserError(
            f"Row {cells.index[np.isnan(seconds)][0]} has no time in column {cells.name!r}."
        )
    return seconds


def _unread(times: pd.Series) -> np.ndarray:
    """Returns the seconds that a date leaves out: their fraction, less the time zone's offset."""
    texts = times.astype(str)
    fraction = "0." + texts.str.extract(r":\d\d[.,](\d+)")[0].fillna("0")
    zone = texts.str.extract(r":\d\d(?:[.,]\d+)? ?([-+])(\d\d):?(\d\d)?$")
    offset = zone[[1, 2]].astype(float).fillna(0) @ [3600, 60] * np.where(zone[0] == "-", -1, 1)
    return (fraction.astype(float) - offset).to_numpy()
