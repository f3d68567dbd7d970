"""What a command need not import."""

import subprocess
import sys

_WITHOUT_TORCH = """
import sys, pandas as pd, bctk
bctk.import_table(pd.DataFrame({"id": ["a", "b"], "x": [1.5, 2.5]}), "view")
assert len(bctk.load_features(features="view")) == 2
assert "feast" in sys.modules and "torch" not in sys.modules

from feast.infra.offline_stores.offline_store import get_torch
assert get_torch().ones(2).sum() == 2
from feast.torch_wrapper import TORCH_AVAILABLE
assert TORCH_AVAILABLE
"""


def test_the_store_works_without_importing_torch_and_feast_can_still_have_it(repo):
    subprocess.run([sys.executable, "-c", _WITHOUT_TORCH], check=True)
