"""Virtual patients who go through dose, level and adjustment under rival policies."""
