"""`python -m benchmarks [NAME...]` runs `bench_NAME.py`, or all of them, and prints Markdown tables."""

import importlib
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import print_table

if __name__ == "__main__":
    everything = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    names = sys.argv[1:] or everything
    if len(names) == 1:
        print(f"\n### {names[0]}\n")
        print_table(importlib.import_module(f"benchmarks.bench_{names[0]}").run())
    else:
        # A process each, so that one benchmark's imports and threads cannot slow the next.
        sys.exit(max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names))
