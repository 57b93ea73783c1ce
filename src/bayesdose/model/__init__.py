"""The model, checked once into a frozen value."""
