"""From a `Dataset` to `Sources`, and from `Fitted` members to a `Trained` model."""
