"""Plots, HTML reports and the consult note."""
