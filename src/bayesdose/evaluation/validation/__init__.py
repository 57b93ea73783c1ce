"""Back-tests: forecast measured levels from what was known before them, and score that."""
