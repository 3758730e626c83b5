"""From a trained model and some rows of a new site to a model for that site."""
