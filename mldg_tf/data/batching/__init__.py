"""Examples with their domains, split and dealt into balanced batches."""
