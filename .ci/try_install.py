"""Use an installed bayesdose from outside the checkout: advice, the library, a fit, the web app."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "examples" / "data"
COMMAND = Path(sys.executable).with_name("bayesdose")


def start(folder, *arguments):
    return subprocess.Popen([COMMAND, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True)


def result(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return json.loads(output)


with tempfile.TemporaryDirectory() as folder:
    advice = result(start(folder, "dose", DATA / "vancomycin-patient.toml", "--json"))
    assert advice["regimens"][0]["p_within"] > 0.4
    assert "vancomycin-goti-2018" in json.dumps(result(start(folder, "models", "--json")))
    study = DATA / "theophylline.toml", DATA / "theophylline.csv"
    assert result(start(folder, "fit", *study, "--out", "fit", "--json"))["converged"]

    with start(folder, "serve", "--demo", "--port", "0") as server:
        try:
            address = re.search(r"http://[\w.:]+", server.stdout.readline())[0]
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            page = browser.open(f"{address}/login").read().decode()
            assets = re.findall(r'"(/static/[^"]+)"', page)
            assert assets
            for path in ["/healthz", *assets]:
                assert browser.open(address + path).status == 200
        finally:
            server.terminate()
