"""Numbers as people write them: with marks, units, percents, currencies or a limit's sign."""

import re
from collections.abc import Iterable

import tensorflow as tf

from mldg_tf.data import gaps
from mldg_tf.data.columns.cells import GAP, WRONG, among, folded, matches, numbers, replace
from mldg_tf.errors import UserError

TRUE = ("1", "1.0", "true", "yes", "y", "t", "on", "ja", "wahr", "oui", "vrai", "si", "sí")
FALSE = ("0", "0.0", "false", "no", "n", "f", "off", "nein", "falsch", "non", "faux")
LIMIT = "[<>≤≥~]=?"
_CURRENCY = "[$€£¥₹₩]|us\\$|r\\$|usd|eur|gbp|chf"
USUAL_UNITS = (
    f"{_CURRENCY}|%|[mkµμu]?g|lb|oz|[mckµμ]?m|in|ft|mi|[mµμ]?s|sec|min|hr?|day|week|month|year|yr"
    "|[md]?l|°[cf]?|mmhg|bpm|k?hz|k?pa|k?wh?|ppm|[a-zµμ]+/[a-z]+[23²³]?"
)
# The groups are a bracket or sign, a currency, a sign, the digits and a unit.
_PARTS = (
    rf"^(?:{LIMIT} ?)?([-+(]?)({_CURRENCY})? ?([-+(]?)((?:\d(?:[\d.,' ]*[\d.,])?|[.,]\d+)"
    rf"(?:e[-+]?\d+)?) ?({_CURRENCY}|%|[a-zµμ°][a-zµμ°/²³]{{0,9}}(?:\^?[23])?)?\)?$"
)
_DATE = r"\d{1,4}\.\d{1,2}\.(\d{4}|\d{1,2})"


def _plain(texts: tf.Tensor) -> tf.Tensor:
    return replace(replace(folded(texts), "[\u2212\u2013]", "-"), "\u2019", "'")


def looks_like(texts: tf.Tensor) -> tf.Tensor:
    texts = _plain(texts)
    return matches(texts, f"{_PARTS}|[-+]?inf") & ~matches(texts, _DATE)


def units(texts: tf.Tensor) -> tf.Tensor:
    """Returns the unit or currency of texts that look like numbers, in the singular."""
    return replace(replace(_plain(texts), f"{_PARTS}|^.*$", r"\2\5"), r"^(\pL{2,})s$", r"\1")


def read(texts: tf.Tensor, decimal: str, unit: str, flag: bool = False) -> tf.Tensor:
    """Is a `cells.Reader`. A text may have this `unit` or none; without one, any usual unit.

    >>> read(tf.constant(["$1,200.5", "<0.5", "12 %", "(3)", "ND", "3o"]), ".", "").numpy().tolist()
    [1200.5, 0.5, 0.12, -3.0, nan, inf]
    """
    texts, found = _plain(texts), units(texts)
    digits = replace(texts, _PARTS, r"\4")
    mark, thousands = {".": (r"\.", "[, ']"), ",": (",", "[. ']"), "": (r"\.", "[ ']")}[decimal]
    whole = rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+|[1-9]\d?(,\d\d)+{thousands}\d{{3}})"
    valid = matches(texts, _PARTS) & matches(digits, rf"{whole}({mark}\d*)?(e[-+]?\d+)?")
    valid &= (found == "") | ((found == unit) if unit else matches(found, USUAL_UNITS))
    values = numbers(replace(replace(digits, thousands, ""), mark, "."), valid)
    values = tf.where(matches(replace(texts, _PARTS, r"\1\3"), ".*[-(].*"), -values, values)
    values = tf.where(valid, tf.where(found == "%", values / 100, values), WRONG)
    if flag:
        true = among(texts, TRUE)
        values = tf.where(true | among(texts, FALSE), tf.cast(true, tf.float64), values)
    return tf.where(among(texts, gaps.AMONG_NUMBERS), GAP, values)


def decimal_mark(columns: Iterable[Iterable[str]], separator: str, place: object) -> str:
    """Tells "." from "," by the numbers that can be read in only one way. "" if there are none."""
    certain, doubt = {".": 0, ",": 0}, None
    for column in columns:
        cells = [cell.strip().lower().replace("\xa0", " ") for cell in column if cell.strip()]
        found = [m[4] for c in cells if (m := re.match(_PARTS, c)) and not re.fullmatch(_DATE, c)]
        if 2 * len(found) < len({*cells} - {*gaps.AMONG_NUMBERS}):
            continue  # A column of text.
        marked = [m for d in found if (m := re.fullmatch(r".*([.,])\d+(e.*)?", d))]
        for match in marked:
            digits, mark = match[0], match[1]
            if not re.fullmatch(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+", digits):
                certain[mark] += 1
            elif digits.count(mark) > 1:
                certain[{".": ",", ",": "."}[mark]] += 1
            # Files with commas between cells have points in numbers. Others, such as 1.757
            # beside 745, may not.
            elif mark == "," or separator == ";" or (separator != "," and len(marked) < len(found)):
                doubt = digits
    if any(certain.values()):
        return max(certain, key=lambda mark: certain[mark])
    if doubt:
        raise UserError(
            f"In {place}, {doubt!r} may have a decimal mark or a thousands separator. Pass "
            "decimal='.' if the file writes one and a half as 1.5, or decimal=',' if as 1,5."
        )
    return ""
