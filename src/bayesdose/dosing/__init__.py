"""Posterior draws to exposures, ranked regimens and sampling times."""
