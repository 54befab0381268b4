"""Splits, classifiers, the fold store and the papers' tables."""
