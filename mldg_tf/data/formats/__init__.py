"""Opening files: tables, arrays and images."""
