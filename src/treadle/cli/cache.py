"""`treadle cache`: looks into the cache folder."""

import argparse

from treadle.cache import store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info"])


def run(options: argparse.Namespace) -> int:
    print(f"folder  {store.folder()}")
    return 0
