"""What people write where a value is missing."""

ALWAYS = ("", "NaN", "nan", "#N/A", "N/A", "n/a", "NULL", "null", "?")
# "NA" is also North America, and "None" or "-" can be a real class.
AMONG_LABELS = (*ALWAYS, "NA")
AMONG_NUMBERS = (*AMONG_LABELS, "None", "-", ".", "--", "\u2013", "\u2014")
KEYS = {marker.casefold() for marker in AMONG_NUMBERS}
