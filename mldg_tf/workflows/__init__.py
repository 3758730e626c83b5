"""One file for each public verb, and the driver that they share."""
