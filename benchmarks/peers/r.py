"""rxode2 and nlmixr2, through the Rscript on PATH. Jobs and results are JSON."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import run


def _plain(value):
    if isinstance(value, pd.DataFrame):
        return value.astype(object).where(value.notna(), None).to_dict("list")
    return np.asarray(value).tolist()


def call(script: str, **job):
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "job.json"), Path(folder, "result.json")
        given.write_text(json.dumps(job, default=_plain))
        run("Rscript", Path(__file__).with_name(script), given, result)
        return json.loads(result.read_text())
