"""The decision-support web application."""
