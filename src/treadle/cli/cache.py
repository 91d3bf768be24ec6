"""`treadle cache`: lists, measures or clears the cache.

With `--json`, `list` gives each entry's `label`, `bytes`, `used` (Unix time) and `path`;
`info` gives `folder`, `entries`, `bytes`, `limit` and `problems`; and `clear` gives `entries`,
`bytes` and the number of files that `failed` to go.
"""

import argparse
import os
import sys
import tempfile
import time
from typing import Any

from treadle.cli import layout
from treadle.runtime.cache import store, upkeep


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=_ACTIONS,
        help="list the entries, show the folder and its size, or remove all entries",
    )
    layout.add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    root = store.folder()
    if options.action != "info":
        try:
            os.scandir(store.trusted_root()).close()
        except FileNotFoundError:
            pass
        except OSError as error:
            print(f"treadle cache: cannot use {root}: {error.strerror or error}", file=sys.stderr)
            return 1
    return _ACTIONS[options.action](root, options.json)


def summary() -> dict[str, Any]:
    """The cache's place and size, and what keeps it from working."""
    root = store.folder()
    problems = [*filter(None, [_why_unwritable()]), *upkeep.objections(root)[:1]]
    try:
        limit = upkeep.size_limit()
    except ValueError as error:
        limit = upkeep.DEFAULT_LIMIT
        problems.append(str(error))
    files = upkeep.files(root)
    return {
        "folder": root if root.startswith("~") else os.path.abspath(root),
        "entries": sum(file.finished for file in files),
        "bytes": sum(file.size for file in files),
        "limit": limit,
        "problems": problems,
    }


def _why_unwritable() -> str | None:
    """Tries a write, in the nearest parent if there is no cache yet, and leaves nothing behind."""
    try:
        try:
            place = store.trusted_root()
        except FileNotFoundError:
            place = os.path.abspath(store.folder())
            while not os.path.lexists(place) and place != os.path.dirname(place):
                place = os.path.dirname(place)
        with tempfile.TemporaryFile(dir=place, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        return f"it cannot be written: {error.strerror}" if error.strerror else str(error)
    return None


def _info(root: str, as_json: bool) -> int:
    found = summary()
    if as_json:
        layout.print_json(found)
    else:
        layout.print_columns(
            [
                ("folder", found["folder"]),
                ("entries", str(found["entries"])),
                ("size", f"{layout.size(found['bytes'])} of {layout.size(found['limit'])}"),
                *(("problem", problem) for problem in found["problems"]),
            ]
        )
    return 0


def _list(root: str, as_json: bool) -> int:
    entries = [(file, upkeep.label(file)) for file in upkeep.files(root) if file.finished]
    if as_json:
        layout.print_json(
            [
                {"label": label, "bytes": file.size, "used": file.used, "path": file.path}
                for file, label in entries
            ]
        )
    elif not entries:
        print(f"There are no entries in {root}")
    else:
        rows = (
            (
                time.strftime("%Y-%m-%d %H:%M", time.localtime(file.used)),
                layout.size(file.size),
                label or "(no label)",
            )
            for file, label in entries
        )
        layout.print_columns([("last used", "size", "entry"), *rows])
    return 0


def _clear(root: str, as_json: bool) -> int:
    before = {file.path for file in upkeep.files(root)}
    removed = upkeep.clear(root)
    kept = [path for path in before - {file.path for file in removed} if os.path.exists(path)]
    count, size = sum(file.finished for file in removed), sum(file.size for file in removed)
    if as_json:
        layout.print_json({"entries": count, "bytes": size, "failed": len(kept)})
    else:
        entries = layout.counted(count, "entry", "entries")
        print(f"Removed {entries} ({layout.size(size)}) from {root}")
    if kept:
        files = layout.counted(len(kept), "file")
        print(f"treadle cache: {files} could not be removed, such as {min(kept)}", file=sys.stderr)
    return 1 if kept else 0


_ACTIONS = {"list": _list, "info": _info, "clear": _clear}
