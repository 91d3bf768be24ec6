"""Runs the examples that draw pictures, and shrinks those into `docs/gallery/`.

`python tools/make_gallery.py [example ...]` runs them all, or those named. It needs Matplotlib and
SciPy, and `fit_ode` needs PyTorch.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
GALLERY = ROOT / "docs/gallery"
EXAMPLES = (
    "radon",
    "iterative_ct",
    "path_tracer",
    "lattice_boltzmann",
    "lorenz_bifurcation",
    "fit_ode",
)
LARGEST = 800, 480


def remake(name: str) -> None:
    """Run with no arguments, each example saves a picture under its own name."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, ROOT / f"examples/{name}.py"], cwd=folder, check=True)
        with Image.open(Path(folder, f"{name}.png")) as picture:
            small = picture.convert("RGB")
    small.thumbnail(LARGEST, Image.Resampling.LANCZOS)
    small.save(GALLERY / f"{name}.jpg", quality=82, optimize=True)


def main(names: list[str]) -> None:
    for name in names:
        if name not in EXAMPLES:
            raise SystemExit(f"unknown example {name!r}: choose from {', '.join(EXAMPLES)}")
    GALLERY.mkdir(exist_ok=True)
    for name in names or EXAMPLES:
        remake(name)


if __name__ == "__main__":
    main(sys.argv[1:])
