"""What people write where a value is missing. Text is compared in lower case."""

ALWAYS = ("", "nan", "#n/a", "n/a", "null", "?", "na", "<na>", "nat")
# These can also be real names, such as the medication "None".
OFTEN = ("none", "-", ".", "--", "\u2013", "\u2014")
AMONG_NUMBERS = (
    *(*ALWAYS, *OFTEN, "n.a.", "nd", "n.d.", "n/d", "bdl", "blq", "not detected", "missing"),
    *("unknown", "#div/0!", "#value!", "#num!", "#null!"),
)
# Numbers that stand for a gap, where they lie far from a column's other values.
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 9999999)
SENTINELS = tuple(sorted([-1, -9, *_NINES, *(-nines for nines in _NINES)]))


def spellings(markers: tuple[str, ...]) -> list[str]:
    """Returns the markers in their usual letter cases, for a parser that compares exactly."""
    return [*{case(m) for m in markers for case in (str.lower, str.upper, str.title)}, "NaN"]
