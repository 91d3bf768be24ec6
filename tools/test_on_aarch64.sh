#!/bin/sh
# Runs the tests as aarch64 Linux, on a Debian 12 machine that has the package qemu-user-static.
# Usage: tools/test_on_aarch64.sh FOLDER [pytest's arguments]. FOLDER keeps Python and the packages.
set -eu
mkdir -p "${1:?name a folder to work in}"
work=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

if [ ! -x "$work/venv/bin/python" ]; then
    # A private state makes apt fetch every dependency, and leaves this machine's own alone.
    mkdir -p "$work/lists/partial" "$work/archives/partial"
    : >"$work/status"
    fetch() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
            -o Dir::State="$work" -o Dir::State::status="$work/status" -o Dir::Cache="$work" "$@"
    }
    fetch update
    fetch install --download-only --no-install-recommends python3.11 libstdc++6
    for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done

    packages=$work/venv/lib/python3.11/site-packages
    python3 -m pip install --quiet --target "$packages" \
        --python-version 3.11 --only-binary :all: --platform manylinux_2_28_aarch64 \
        --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        ".[cuda,test]"

    # The emulator cannot start a program for aarch64, so ptxas and nvcc are this machine's own.
    python3 -m pip install --quiet --target "$work/host" nvidia-cuda-nvcc
    for programs in bin nvvm/bin; do
        cp -R "$work/host/nvidia/cu13/$programs/." "$packages/nvidia/cu13/$programs"
    done

    # Python takes this script for its own executable, so the Pythons that tests start work too.
    mkdir -p "$work/venv/bin"
    echo "home = $work/root/usr/bin" >"$work/venv/pyvenv.cfg"
    cat >"$work/venv/bin/python" <<END
#!/bin/sh
exec $(command -v qemu-aarch64-static) -cpu "\${QEMU_CPU:-neoverse-n1}" -L "$work/root" -0 "\$0" \\
    "$work/root/usr/bin/python3.11" "\$@"
END
    chmod +x "$work/venv/bin/python"
    # Debian's packages hold no bytecode, and many tests start a Python of their own.
    "$work/venv/bin/python" -m compileall -q "$work/root/usr/lib/python3.11"
fi

"$work/venv/bin/python" -m compileall -q src
PYTHONPATH=$PWD/src TREADLE_TEST_TARGETS=host exec "$work/venv/bin/python" -m pytest "$@"
