#!/bin/bash
# Runs the tests with Windows's Python, on a Debian 12 machine that has the packages wine and wine64.
# Usage: tools/test_on_windows.sh FOLDER [pytest's arguments]. FOLDER keeps Python and the packages.
# PACKAGES names any further ones, such as those of the `cuda` and `test` extras.
set -euo pipefail
mkdir -p "${1:?name a folder to work in}"
work=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

# Wine's own C library lacks functions that NumPy calls, so Microsoft's is used.
export WINEPREFIX="$work/prefix" WINEDEBUG=-all WINEPATH="Z:$work/python/Library/bin"
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"

if [ ! -e "$work/installed" ]; then
    rm -rf "$work/python" "$WINEPREFIX"
    CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --prefix "$work/python" \
        --platform win-64 --channel conda-forge python=3.12
    packages=$work/python/Lib/site-packages
    python3 -m pip install --quiet --disable-pip-version-check --no-compile --target "$packages" \
        --platform win_amd64 --python-version 3.12 --only-binary :all: \
        numpy "llvmlite==0.50.*" pytest pytest-xdist colorama cloudpickle hypothesis mpmath scipy \
        ${PACKAGES:-}
    # Wine 8 aborts on these two, and Python can do without them.
    rm "$work/python/DLLs/_wmi.pyd"
    echo "import _winapi; del _winapi.CopyFile2" >"$packages/wine.pth"
    wineboot --init
    wine winecfg -v win10
    touch "$work/installed"
fi

# Python under Wine takes a pipe for its output, but not a file.
unset PYTHONDONTWRITEBYTECODE
PYTHONPATH="Z:$PWD/src" TREADLE_TEST_TARGETS=host \
    wine "$work/python/python.exe" -m pytest "$@" </dev/null 2>&1 | cat
