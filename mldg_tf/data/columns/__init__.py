"""The types of column."""
