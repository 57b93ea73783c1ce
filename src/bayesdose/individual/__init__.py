"""Update one patient."""
