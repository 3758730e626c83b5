"""One file for each way that users keep a data set."""
