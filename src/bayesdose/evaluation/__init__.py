"""Predictive checks, model comparison, back-tests and trials."""
