import os
import subprocess
import sys

KERNEL = """
import logging
from bctk.imaging.compiled import announce_compiling, compiled

@compiled
def double(value):
    return 2 * value

logging.basicConfig(level=logging.INFO)
with announce_compiling("test"):
    print(double(21))
"""


def run_read_only(folder, cache_home):
    """A file in the place of `__pycache__` stops even root from caching beside the code."""
    script = folder / "kernel.py"
    if not script.exists():
        script.write_text(KERNEL)
        (folder / "__pycache__").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(cache_home), "HOME": str(cache_home)}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "42\n"
    return result.stderr


def test_a_read_only_install_compiles_once_and_says_so(tmp_path):
    assert "Compiling the test kernels" in run_read_only(tmp_path, tmp_path / "home")
    assert "Compiling" not in run_read_only(tmp_path, tmp_path / "home")


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    assert "Compiling" in run_read_only(tmp_path, tmp_path / "kernel.py")
