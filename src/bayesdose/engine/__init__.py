"""Model and events to predictions, likelihoods and gradients. Knows no files, units or clocks."""
