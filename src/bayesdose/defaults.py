"""Defaults that every interface shares. Imports nothing, so that `--help` stays quick."""

SEED = 20270101
LARGEST_SEED = 2**63 - 1
