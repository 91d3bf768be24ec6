"""Sources that stand in for broken packages, for `Project.shadow`."""


def _driver(source):
    return {
        "cuda/__init__.py": "",
        "cuda/bindings/__init__.py": "",
        "cuda/bindings/driver.py": source,
    }


def _llvmlite(version, utils):
    return {"llvmlite/__init__.py": f"__version__ = {version!r}", "llvmlite/utils.py": utils}


DRIVERS = {
    "none": _driver("def cuInit(flags):\n    raise RuntimeError('Failed to dlopen libcuda.so.1')"),
    "too old": _driver("cuInit = lambda flags: (0,)\ncuDriverGetVersion = lambda: (0, 11040)"),
    "crashing": _driver("import os\ncuInit = lambda flags: os.kill(os.getpid(), 9)"),
}
LLVMLITES = {
    "missing": {"llvmlite.py": "raise ModuleNotFoundError(\"No module named 'llvmlite'\")"},
    "too old": _llvmlite("0.43.0", ""),
    "damaged": _llvmlite("0.50.0", "get_library_name = lambda: 'libllvmlite.so'"),
    "crashing": _llvmlite("0.50.0", "import os\nos.kill(os.getpid(), 9)"),
}
