from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def workloads():
    return ROOT / "examples" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout whose `reference` holds results that belong to others."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("the NONMEM reference results belong to others and are not beside the checkout")
    return folder
