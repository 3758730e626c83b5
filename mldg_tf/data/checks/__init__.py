"""Finding what in the data would corrupt a result."""
