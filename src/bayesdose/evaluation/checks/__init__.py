"""Checks of a population fit against its data, and comparison of fits."""
