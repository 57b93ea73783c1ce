"""Fit a population."""
