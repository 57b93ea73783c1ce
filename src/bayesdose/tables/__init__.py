"""Files and typed text, read as people write them: bytes, cells, numbers and clock times."""
