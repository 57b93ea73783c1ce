"""The event table, checked once against a model."""
