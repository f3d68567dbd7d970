"""Folds, tuning, metrics and saved runs."""
