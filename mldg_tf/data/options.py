"""How to read a data set."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from mldg_tf.errors import UserError, check_at_least, check_choice

ONLY_DOMAIN = "all"  # The domain of data that names none.


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `mldg_tf.data.load`, which are also flags of the binaries.

    Attributes:
        data_dir: The folder that has a local copy of PACS or of a tensorflow-datasets set. For a
            list of images, it is the folder that the paths start from.
        splits_dir: The folder with the PACS authors' train and crossval lists, to use in place of a
            random split.
        sources: How many source sites the `shortcut` data set has, beside one to hold out.
        label_column: The column, or tensorflow-datasets feature, to predict.
        domain_column: The column that names each row's domain: the site, device or person that it
            is from. With one file for each site, give any name, and the files name the domains.
        group_column: The column that names each row's patient or device, where one has several
            rows. A model is then never scored on a patient that it trained on.
        id_column: A column that identifies rows. It is not learned from, and predictions copy it.
        weight_column: A column that says how much each row counts, in training and in scores.
        image_column: A column of image paths, which are then the only input.
        recording_column: In a long table of samples, the column that names each sample's recording.
            It needs `window`.
        time_column: The column that puts each recording's samples in order, and shows gaps in time.
            It is not learned from.
        window: How many consecutive samples make one example.
        column_names: The names of the columns, for text files without a header.
        input_columns: The columns to use. By default all that have no other role, and that are
            not identifiers.
        drop_columns: Columns not to learn from, such as those that are unknown at the time of a
            prediction.
        categorical_columns: Columns to read as categories even if they hold numbers.
        text_columns: Columns to read as free text, however short their texts are.
        text_encoder: What reads free text: e5-small (the default), minilm, the keras-hub handle of
            a BERT, or "none" for word statistics alone, which need no download.
        make_domains: For data without domains, or with only one: "cluster" makes four by grouping
            similar examples, and "augment" by adding noise and shifts. Any real domains are still
            the ones that are held out.
        task: "classification" or "regression". By default, regression if labels have fractions.
        letter_case: Whether names that differ only in letter case are the same ("ignore") or not
            ("keep").
        decimal: The decimal mark, "." or ",". It is needed only if the file can be read both ways.
        date_order: The order of day, month and year: "dmy", "mdy" or "ymd". It is needed only for
            dates such as 01/02/2024.
        unknown_labels: The numbers that stand for an unknown label, or "none". By default those
            such as -1 and -999 that lie apart from all other labels.
        encoding: The encoding of a text file that is not UTF-8 or UTF-16, such as cp1252.
        sheet: The sheet of a workbook that holds the table.
        score_repeats: Whether held-out scores include groups that a source has too, and images
            that look like a source's. Exact copies never count.
        column_types: The columns of an export, as which `evaluate` reads a file.
    """

    data_dir: str | None = None
    splits_dir: str | None = None
    label_column: str | None = None
    domain_column: str | None = None
    group_column: str | None = None
    image_column: str | None = None
    input_columns: Sequence[str] = ()
    drop_columns: Sequence[str] = ()
    categorical_columns: Sequence[str] = ()
    task: str | None = None
    letter_case: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    make_domains: str | None = None
    score_repeats: bool = False
    id_column: str | None = None
    weight_column: str | None = None
    date_order: str | None = None
    unknown_labels: Sequence[str] = ()
    column_types: Mapping[str, Any] | None = None
    sources: int | None = None
    recording_column: str | None = None
    time_column: str | None = None
    window: int | None = None
    column_names: Sequence[str] = ()
    text_columns: Sequence[str] = ()
    text_encoder: str | None = None

    def __post_init__(self) -> None:
        lists = ("input_columns", "drop_columns", "categorical_columns", "text_columns")
        for name in (*lists, "unknown_labels"):
            if isinstance(getattr(self, name), str | int | float):
                object.__setattr__(self, name, [getattr(self, name)])
        if isinstance(self.column_names, str):
            object.__setattr__(self, "column_names", self.column_names.split(","))
        check_at_least(2, window=self.window)
        if bool(self.window) != bool(self.recording_column) or (
            self.time_column and not self.window
        ):
            raise UserError("To cut recordings, give both `recording_column` and `window`.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(f"`{name}`", value, choices)

    @property
    def names_domains(self) -> bool:
        """Whether the data must say which domain each example is from."""
        return bool(self.domain_column or not self.make_domains)

    def named_columns(self) -> list[str]:
        """Returns the columns that these options name, beside the label and the domain."""
        roles = (self.group_column, self.id_column, self.weight_column, self.image_column)
        lists = (self.input_columns, self.drop_columns, self.categorical_columns, self.text_columns)
        single = filter(None, (*roles, self.recording_column, self.time_column))
        return [*single, *(name for names in lists for name in names)]

    def with_task(self, task: str) -> ReadOptions:
        """For data that says what its labels are. The user's word comes first."""
        return dataclasses.replace(self, task=self.task or task)

    def given(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if value and name != "column_types"
        }

    def about_content(self) -> dict[str, object]:
        """The options that hold for another file of the same data, which an export remembers."""
        about_one_file = (
            "data_dir",
            "splits_dir",
            "decimal",
            "date_order",
            "encoding",
            "sheet",
            "column_names",
        )
        return {name: v for name, v in self.given().items() if name not in about_one_file}


_CHOICES = {
    "make_domains": ("cluster", "augment"),
    "task": ("classification", "regression"),
    "letter_case": ("ignore", "keep"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
}


def split_off(options: dict[str, Any]) -> dict[str, Any]:
    """Takes the options that say how to read out of a function's keyword arguments."""
    return {
        f.name: options.pop(f.name) for f in dataclasses.fields(ReadOptions) if f.name in options
    }
