"""Results as tables, plots, advice and pages."""
