"""Random streams that belong to a patient, so that no result depends on who else is in the run."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Seed:
    run: int
    patient: str

    def generator(self, purpose: str) -> np.random.Generator:
        """Return a new stream, which is the same every time for the same purpose."""
        text = repr((int(self.run), str(self.patient), purpose)).encode()
        return np.random.default_rng(int.from_bytes(hashlib.sha256(text).digest()[:16]))
