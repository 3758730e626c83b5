"""From `Sources` to `Fitted`."""
