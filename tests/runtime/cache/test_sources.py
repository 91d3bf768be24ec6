"""Treadle's own version follows its sources, and nothing else."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from projects import Project

import treadle
from treadle.runtime.cache import store

VERSION = "from treadle.runtime.cache import store\n"


@pytest.fixture
def project(tmp_path):
    """One with a copy of Treadle beside its script, which Python finds first."""
    project = Project(tmp_path)
    shutil.copytree(Path(treadle.__file__).parent, project.folder / "treadle")
    return project


def test_place_times_line_ends_and_litter_do_not_count_but_every_byte_does(project):
    project.write("main.py", VERSION, "print(store.own_version())")
    source = project.folder / "treadle/compiler/pipeline.py"
    source.write_bytes(source.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
    for name in (".#pipeline.py", "pipeline.py~", "pipeline.py.orig", ".DS_Store"):
        source.with_name(name).write_text("litter")
    assert project.run() == store.own_version()
    before = source.stat()
    source.write_bytes(source.read_bytes().replace(b"import", b"IMPORT", 1))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run() != store.own_version()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no change times")
def test_settled_sources_are_not_read_again_until_one_changes(project):
    script = """
        from treadle.runtime.cache import sources
        read, content_hash = [], sources.content_hash
        sources.content_hash = lambda: read.append(1) or content_hash()
        sources._IMPORTED_AT += 2 * 10**9  # As if the copy had been made a while ago.
        print(store.own_version(), len(read))
        store.write("group", "name", b"content")
        """
    project.write("main.py", VERSION, script)
    source, notes = project.folder / "treadle/compiler/pipeline.py", project.cache / store.VERSIONS
    before, version = source.stat(), store.own_version()
    if before.st_ctime_ns % 10**9 == 0:
        pytest.skip("this file system keeps only whole seconds")
    assert [project.run(), project.run()] == [f"{version} 1", f"{version} 0"]
    notes.write_text(notes.read_text().replace(version, version[::-1]))
    assert project.run() == f"{version} 1"
    source.write_bytes(source.read_bytes().replace(b"import", b"IMPORT", 1))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, reads = project.run().split()
    assert changed != version and reads == "1"


@pytest.mark.parametrize("known", [False, True], ids=["before first use", "after first use"])
def test_a_process_stores_nothing_once_treadle_is_upgraded_under_it(project, known):
    upgrade = """
        import time
        os.utime("treadle/errors.py", ns=(time.time_ns(),) * 2)
        print(store.remember("group", 1, lambda: b"built"))
        """
    project.write("main.py", VERSION, "store.own_version()\n" * known, upgrade)
    assert (project.run(), project.entries()) == ("b'built'", [])
