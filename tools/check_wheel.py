"""Builds the sdist and a wheel from it, and runs the Radon example on that wheel alone.

The example sees no package but those that the wheel requires.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


def python(folder, *arguments):
    """What Python prints when it runs in a folder, and finds Treadle in `site` there."""
    variables = {"PYTHONPATH": str(folder / "site"), "TREADLE_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(folder):
    sdist = [sys.executable, "-m", "hatchling", "build", "--target=sdist", "--directory", folder]
    subprocess.run(sdist, cwd=ROOT, check=True)
    offline = ("--no-deps", "--no-build-isolation", "--no-cache-dir")
    python(folder, *PIP, "wheel", *offline, *folder.glob("*.tar.gz"))
    return next(folder.glob("*-py3-none-any.whl"))


def check_contents(wheel):
    """Every file counts: LLVM IR, CUDA headers and `py.typed` as well as Python."""
    source = ROOT / "src"
    files = (path for path in (source / "treadle").rglob("*") if path.is_file())
    wanted = {path.relative_to(source).as_posix() for path in files if path.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != wanted:
        sys.exit(f"the wheel lacks {sorted(wanted - held)}, and adds {sorted(held - wanted)}")


def link_requirements(site, name):
    """Lends `site` this Python's copies of what a package requires, so nothing is downloaded."""
    (package,) = metadata.distributions(name=name, path=[str(site)])
    for requirement in package.requires or ():
        if "extra ==" not in requirement:
            needed = metadata.distribution(re.match(r"[\w.-]+", requirement)[0])
            for top in {file.parts[0] for file in needed.files} - {".."}:
                (site / top).symlink_to(needed.locate_file(top))


def check_example(folder, wheel):
    python(folder, *PIP, "install", "--no-deps", "--no-compile", "--target=site", wheel)
    link_requirements(folder / "site", "treadle")
    found = python(folder, "-S", "-c", "import treadle; print(treadle.__file__)").strip()
    if not Path(found).is_relative_to(folder):
        sys.exit(f"Python imports {found}, and not the wheel")
    python(folder, "-S", "site/bin/treadle", "--version")
    output = python(folder, "-S", shutil.copy(ROOT / "examples/radon.py", folder), "--size=64")
    error = re.search(r"RMS error +([0-9.]+) %", output)
    if not error or float(error[1]) > 12:
        sys.exit(f"the example did not reconstruct its phantom:\n{output}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        wheel = build(folder)
        check_contents(wheel)
        check_example(folder, wheel)
        print(f"{wheel.name} is whole, and runs the Radon example")
