"""Speed and memory figures, each beside a baseline from the same run: `python -m benchmarks`."""

import sys
from pathlib import Path

# The tests' generators of models and data serve here too.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
