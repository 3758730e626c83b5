"""Learners without gradient steps, on scikit-learn and LightGBM."""
