"""Development scripts. Run each from the project root, as in `python -m scripts.benchmarks.benchmark`."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[1]
