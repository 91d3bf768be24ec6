"""The store itself: its size, what it removes, and what it trusts."""

import errno
import os
import shutil
import sys
import time
import types
import warnings
from pathlib import Path

import pytest
from projects import Project

from treadle.runtime.cache import store, trust, upkeep

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")
superuser = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="only root can act as other users"
)
STRANGER = 54321
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TREADLE_CACHE_SIZE", raising=False)
    monkeypatch.setattr(store, "_warned", set())
    store.own_version()
    monkeypatch.setattr(store, "_unsaved", [])
    return tmp_path / "cache"


def path_of(group, name="name"):
    return Path(store.folder(), store.sealed(group), name + store.SUFFIX)


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_content_comes_back_whatever_its_label(root):
    contents = {"a": b"", "b": b"\n\0\r\n" * 999, "c": b"x"}
    for (name, content), label in zip(contents.items(), ("", "two\nlines\x1b", "\udcffé" * 999)):
        store.write("group", name, content, label)
    assert {name: store.read("group", name) for name in store.names("group")} == contents
    assert "two lines" in map(upkeep.label, upkeep.files(str(root)))
    shutil.copy(path_of("group", "b"), path_of("group", "c"))
    assert store.read("group", "c") is None


def test_the_cap_holds_and_what_is_in_use_stays(root, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_SIZE", "512K")
    sweeps, sweep = [], upkeep.sweep
    monkeypatch.setattr(upkeep, "sweep", lambda *given: sweeps.append(sweep(*given)))
    store.write("favourite", "name", b"kept")
    age(path_of("favourite"), 9999)
    for number in range(200):
        assert store.read("favourite", "name") == b"kept"
        store.write(f"group{number}", "name", bytes(3000))
        age(path_of(f"group{number}"), 1000 - number)
        assert sum(file.size for file in upkeep.files(str(root))) <= 512 * 1024
    kept = [number for number in range(200) if store.names(f"group{number}")]
    assert kept == list(range(200 - len(kept), 200)) and len(kept) > 48
    assert sum(path.is_dir() for path in root.iterdir()) == len(kept) + 1
    assert len(sweeps) <= 200 // 8


@pytest.mark.parametrize("limit", ["0", "16K"])
def test_an_entry_beyond_the_cap_is_not_written(root, monkeypatch, limit):
    store.write("small", "name", b"kept")
    monkeypatch.setenv("TREADLE_CACHE_SIZE", limit)
    assert store.remember("large", 1, lambda: bytes(20_000)) == bytes(20_000)
    assert (store.names("large"), store.read("small", "name")) == ([], b"kept")


def test_sizes(root, monkeypatch):
    sizes = {"123": 123, "4k": 4096, " 1.5 GiB": 3 << 29, "500MB": 500 << 20, "1T": 1 << 40}
    for text, size in {**sizes, "": upkeep.DEFAULT_LIMIT}.items():
        monkeypatch.setenv("TREADLE_CACHE_SIZE", text)
        assert upkeep.size_limit() == size
    with pytest.warns(RuntimeWarning, match="TREADLE_CACHE_SIZE must be") as caught:
        for text in ("-1", "lots", "1e9", "nan", "9" * 5000):
            monkeypatch.setenv("TREADLE_CACHE_SIZE", text)
            store.write("group", "name", text.encode())
            assert store.read("group", "name") == text.encode()
    assert len(caught) == 1


def test_a_sweep_clears_what_killed_writers_left_but_not_a_write_in_progress(root):
    for group in ("abandoned", "busy", "bare"):
        store.write(group, "name", b"content")
    age(path_of("abandoned").rename(f"{path_of('abandoned')}.0123456789abcdef"), 7200)
    busy = path_of("busy").rename(f"{path_of('busy')}.0123456789abcdef")
    path_of("bare").unlink()
    assert store.names("busy") == []
    upkeep.sweep(str(root), upkeep.DEFAULT_LIMIT)
    assert set(root.rglob("*")) == {busy, busy.parent, root / upkeep.TALLY}


@posix
@pytest.mark.parametrize("remove", [upkeep.clear, lambda root: upkeep.sweep(root, 0)])
def test_nothing_but_treadles_own_files_is_removed(root, tmp_path, remove):
    store.write("group", "name", b"content")
    entry, elsewhere = path_of("group"), tmp_path / "elsewhere"
    lookalikes = [root / "runtime", root / store.digest(1), root / "group-01234567", elsewhere]
    for folder in (*lookalikes, root / "empty"):
        folder.mkdir()
    for folder in (*lookalikes, root):
        shutil.copy(entry, folder)
    for name in ("notes", store.digest(2), "name.entry.bak"):
        shutil.copy(entry, entry.parent / name)
    (root / store.sealed("linked")).symlink_to(elsewhere)
    (entry.parent / "link.entry").symlink_to(elsewhere / entry.name)
    before = set(tmp_path.rglob("*"))
    for path in before:
        age(path, 10**6)
    remove(str(root))
    assert before - set(tmp_path.rglob("*")) - {root / upkeep.TALLY} == {entry}


@pytest.mark.slow
@posix
def test_what_is_made_is_private_whatever_the_umask(root):
    before = os.umask(0)
    try:
        store.write("group", "name", b"content")
    finally:
        os.umask(before)
    assert store.read("group", "name") == b"content"
    assert {path.stat().st_mode & 0o077 for path in (root, *root.rglob("*"))} == {0}


@posix
@pytest.mark.parametrize("depth", ["cache", "group", "entry"])
@pytest.mark.parametrize("opening", ["group", "others", pytest.param("owner", marks=superuser)])
def test_a_place_that_another_user_can_write_to_is_not_trusted(root, monkeypatch, depth, opening):
    monkeypatch.setattr(trust, "_is_private_group", lambda group, user: False)
    store.write("group", "name", b"old")
    place = {"cache": root, "group": path_of("group").parent, "entry": path_of("group")}[depth]
    if opening == "owner":
        os.chown(place, STRANGER, -1)
    else:
        place.chmod(0o770 if opening == "group" else 0o1707)
    assert store.read("group", "name") is None
    if depth == "entry":
        store.write("group", "name", b"new")
        assert store.read("group", "name") == b"new"
    else:
        with pytest.warns(RuntimeWarning, match="other user"):
            store.write("group", "name", b"new")
        assert store.names("group") == [] and path_of("group").read_bytes().endswith(b"old")


@posix
@pytest.mark.parametrize(
    ("number", "name", "members", "trusted"),
    [
        (1000, "ada", [], True),
        (1000, "ada", ["ada"], True),
        (1000, "ada", ["bob"], False),
        (1000, "staff", [], False),
        (0, "ada", [], False),
    ],
)
def test_umask_002_is_trusted_only_with_a_group_of_ones_own(
    tmp_path, monkeypatch, number, name, members, trusted
):
    record = types.SimpleNamespace
    monkeypatch.setattr("pwd.getpwuid", lambda user: record(pw_name="ada", pw_gid=number))
    monkeypatch.setattr("grp.getgrgid", lambda group: record(gr_name=name, gr_mem=members))
    monkeypatch.setattr(trust, "_is_private_group", trust._is_private_group.__wrapped__)
    status = record(st_mode=0o40775, st_uid=os.geteuid(), st_gid=number)
    assert (trust.objection(str(tmp_path), status) is None) == trusted
    if sys.platform == "linux":
        monkeypatch.setattr(os, "listxattr", lambda path: ["system.posix_acl_access"])
        assert trust.objection(str(tmp_path), status) is not None


@posix
def test_links_and_pipes_inside_the_cache_are_misses_but_the_cache_may_be_a_link(root, tmp_path):
    for group in ("folder", "file", "pipe", "plain"):
        store.write(group, "name", b"content")
    for number, path in enumerate((path_of("folder").parent, path_of("file"), root)):
        path.symlink_to(path.rename(tmp_path / str(number)))
    path_of("pipe").unlink()
    os.mkfifo(path_of("pipe"))
    found = [store.read(group, "name") for group in ("folder", "file", "pipe", "plain")]
    assert found == [None, None, None, b"content"]


@superuser
def test_a_cache_that_root_filled_serves_another_user_read_only(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        from treadle.runtime.cache import store
        store.write("group", "name", b"content")
        os.chdir(store.folder())
        os.environ["TREADLE_CACHE_DIR"] = "."
        os.system("chmod -R a+rX .")
        os.setuid(int(sys.argv[1]))
        print(store.read("group", "name"), file=sys.stderr)
        print([store.remember("group", n, lambda: b"built") for n in range(2)])
        """,
    )
    assert project.run(str(STRANGER)) == "[b'built', b'built']"
    assert project.errors.startswith("b'content'\n") and project.errors.count("RuntimeWarning") == 1
    assert len(project.entries()) == 1


def test_a_full_disk_leaves_the_old_entry_and_no_litter(root, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store.write("group", "name", b"old")
    monkeypatch.setattr(os, "replace", full)
    with pytest.warns(RuntimeWarning, match="No space") as caught:
        store.write("group", "name", b"new")
        store.write("group", "other", b"new")
    assert len(caught) == 1 and store.read("group", "name") == b"old"
    assert list(root.glob("*/*")) == [path_of("group")]


def test_a_write_starts_again_if_the_cache_is_removed_under_it(root, monkeypatch):
    def interrupted(*paths):
        shutil.rmtree(root)
        monkeypatch.setattr(os, "replace", replace)
        replace(*paths)

    replace = os.replace
    monkeypatch.setattr(os, "replace", interrupted)
    store.write("group", "name", b"content")
    assert store.read("group", "name") == b"content"


@posix
def test_a_user_without_a_home_gets_no_folder_named_tilde(root, tmp_path, monkeypatch):
    for name in ("TREADLE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert store.remember("group", 1, lambda: b"built") == b"built"
    assert ["no home" in str(warning.message) for warning in caught] == [True]
    assert list(tmp_path.iterdir()) == []
