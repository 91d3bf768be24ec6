"""A user's project in a folder of its own, run in fresh processes with its own cache."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import treadle

_SOURCE = str(Path(treadle.__file__).parents[1])
_IMPORTS = "import os, sys\nimport numpy as np\nimport treadle as tr\n"


class Project:
    def __init__(self, folder, device="cpu"):
        self.folder, self.cache, self.device = folder / "project", folder / "cache", device
        self.folder.mkdir()

    def write(self, name, *parts):
        """Write a module that has `os`, `sys`, `np` and `tr`, imported on its first three lines."""
        path = self.folder / name
        path.write_text(_IMPORTS + "".join(map(textwrap.dedent, parts)))
        return path

    def environment(self, **variables):
        """A program finds its device in `DEVICE`. None unsets a variable."""
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, (_SOURCE, os.environ.get("PYTHONPATH")))),
            "TREADLE_CACHE_DIR": str(self.cache),
            "DEVICE": self.device,
            **variables,
        }
        return {name: value for name, value in environment.items() if value is not None}

    def start(self, *arguments, program=("main.py",), **variables):
        return subprocess.Popen(
            [sys.executable, *program, *arguments],
            cwd=self.folder,
            env=self.environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        """What a process printed. Its standard error is left in `errors`."""
        try:
            output, self.errors = process.communicate(timeout=240)
        finally:
            process.kill()
        assert process.returncode == status, output + self.errors
        return output.strip()

    def run(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def treadle(self, *arguments, status=0, **variables):
        """What the command line printed."""
        return self.finish(self.start(*arguments, program=("-m", "treadle"), **variables), status)

    def shadow(self, modules):
        """A `PYTHONPATH` on which these sources, by file name, hide the installed packages."""
        root = self.folder.parent / "shadows"
        for name, source in modules.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(source))
        return os.pathsep.join([str(root), _SOURCE])

    def entries(self):
        return sorted(self.cache.glob("*/*"))
