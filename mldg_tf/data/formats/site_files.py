"""Several tables, one for each site, read as if they had been joined."""

import dataclasses
import difflib
import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from mldg_tf.data import names
from mldg_tf.data.formats import table_files, walking
from mldg_tf.data.formats.table_files import MOST_COLUMNS, Source, TableFile
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing

_NOT_DATA = re.compile(r"(?i)~\$|(read.?me|licen[cs]e|changelog)\b")  # The first is Excel's lock.


def matching(source: Source) -> list[Path]:
    """Returns the tables in a folder without images, or those that a pattern finds."""
    if isinstance(source, pd.DataFrame) or table_files.is_table(source):
        return []
    if source.is_dir():
        paths = [source / name for name in walking.files_under(source)]
    else:
        paths = sorted(map(Path, glob.glob(str(source), recursive=True)))
    tables = [p for p in paths if table_files.is_table(p) and not _NOT_DATA.match(p.name)]
    images = {path.stem for path in paths if walking.is_image_name(path.name)}
    return tables if sum(path.stem not in images for path in tables) > len(images) else []


def holds_tables(source: Source) -> bool:
    return table_files.is_table(source) or bool(matching(source))


def opened(
    source: Source, expected: Sequence[str], options: ReadOptions, domain: str = "domain"
) -> TableFile:
    """Opens one table, or several. `domain` names the column that says which file a row is of."""
    if paths := matching(source):
        return SiteFiles(Path(source), paths, expected, options, domain)  # type: ignore[arg-type]
    return TableFile(source, expected, options)


class SiteFiles(TableFile):
    """Columns match by name, and one that a file lacks is all gaps there."""

    def __init__(
        self,
        path: Path,
        paths: list[Path],
        expected: Sequence[str],
        options: ReadOptions,
        domain: str,
    ):
        self.path, self.options = path, options
        root = Path(os.path.commonpath([Path(os.path.abspath(p)).parent for p in paths]))
        self._files = {
            Path(os.path.abspath(p)).relative_to(root).as_posix(): TableFile(p, expected, options)
            for p in paths
        }
        self._sites = dict(zip(self._files, _sites(list(self._files)), strict=True))
        titles: dict[str, None] = {}
        for file in self._files.values():
            known = names.Index(titles)
            titles |= dict.fromkeys(c for c in file.columns if c and not known.find(c))
        self._domain = names.Index(titles).find(domain) or domain
        if self._domain not in titles:
            if near := difflib.get_close_matches(
                domain.lower(), [t.lower() for t in titles], 1, 0.8
            ):
                raise UserError(
                    f"The tables in {path} have no column {domain!r}. Did you mean {near[0]!r}?"
                )
            self.notes = [f"The tables have no column {domain!r}, so their paths name the domains."]
        self.columns = list({**titles, self._domain: None})
        self.index = names.Index(self.columns)
        if len(self.columns) > MOST_COLUMNS:
            raise UserError(
                f"The tables in {path} have over {MOST_COLUMNS:,} columns between them."
            )

    def paths(self, cells: pd.Series) -> pd.Series:
        def whole(place: str, cell: str) -> str:
            return str(
                self._files[place.partition(" of ")[2]].path.parent.absolute() / cell.strip()
            )

        return pd.Series(
            map(whole, cells.index, cells.fillna("").astype(str), strict=True), cells.index
        )

    def check_all_have(self, column: str) -> None:
        if lacking := [name for name, file in self._files.items() if not file.index.find(column)]:
            raise UserError(
                f"In {self.path}, these files have no column {column!r}: {listing(lacking)}. If "
                "they are not data, give a pattern that leaves them out."
            )

    def settle_decimal(self, columns: Collection[str]) -> None:
        marks = {}
        for name, file in self._files.items():
            file.settle_decimal(list(filter(None, map(file.index.find, columns))))
            marks[file.options.decimal] = name
        marks.pop(None, None)
        if len(marks) > 1:
            raise UserError(
                f"{marks['.']} writes numbers with a decimal point, and {marks[',']} with a "
                "decimal comma. Save them alike."
            )
        self.options = dataclasses.replace(self.options, decimal=next(iter(marks), None))
        for file in self._files.values():
            file.options = self.options

    def chunks(self, text_columns: Collection[str] = ()) -> Iterator[pd.DataFrame]:
        for name, file in self._files.items():
            own = {found: title for title in self.columns if (found := file.index.find(title))}
            for chunk in file.chunks([c for c, title in own.items() if title in text_columns]):
                chunk = chunk.rename(columns=own).set_axis(
                    [f"{row} of {name}" for row in chunk.index]
                )
                if self._domain not in chunk:
                    chunk = chunk.assign(**{self._domain: self._sites[name]})
                yield chunk.reindex(columns=self.columns)


def _sites(paths: list[str]) -> list[str]:
    """Names each file's site by its first folder, or else by its name less what all share.

    The splits of one site are that site, or holding it out would leave its other split in.

    >>> _sites(["raw.north.csv", "raw.south.csv.gz"]), _sites(["a/1.csv", "a/2.csv", "b/1.csv"])
    (['north', 'south'], ['a', 'a', 'b'])
    """
    if all("/" in path and names.are_splits(path.split("/")[:1]) for path in paths):
        paths = [path.partition("/")[2] for path in paths]
    parts = [table_files.stem(path).split(".") for path in paths]
    while all(len(own) > 1 for own in parts) and len({own[0] for own in parts}) == 1 < len(parts):
        parts = [own[1:] for own in parts]
    sites = [
        p.partition("/")[0] if "/" in p else ".".join(own)
        for p, own in zip(paths, parts, strict=True)
    ]
    bare = {site: names.without_splits(site) or site for site in sites}
    are_splits = len({*bare.values()}) < len(bare) or all(bare[site] != site for site in sites)
    return [bare[site] for site in sites] if are_splits else sites
