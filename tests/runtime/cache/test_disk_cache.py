"""The disk cache, seen from fresh processes."""

import os
import platform
import shutil
import sys
import time

import numpy as np
import pytest
from hardware import DEVICES
from projects import Project

import treadle as tr

REPORT = """
def result(kernel, *arguments):
    out = tr.zeros(1, int, device=os.environ["DEVICE"])
    kernel(out, *arguments)
    return tr.to(out, "cpu")[0]

def report(*results):
    print(*results, "compiled", tr.stats().compiled, "hits", tr.stats().disk_hits)
"""
SEVEN = """
@tr.kernel
def seven(out):
    out[tr.index()] = 7
report(result(seven))
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions and limits")


@pytest.fixture(params=DEVICES)
def project(request, tmp_path):
    return Project(tmp_path, request.param)


def test_a_helper_two_imports_away_changes_with_its_size_and_time_kept(project):
    deep = project.write("deep.py", "def value():\n    return 3\n")
    project.write("near.py", "import deep\ndef helper():\n    return deep.value()\n")
    project.write(
        "main.py",
        REPORT,
        """
        sys.dont_write_bytecode = True  # Python's own cache would be fooled.
        from near import helper
        @tr.kernel
        def fetch(out):
            out[tr.index()] = helper()
        report(result(fetch))
        """,
    )
    assert project.run() == "3 compiled 1 hits 0"
    assert project.run() == "3 compiled 0 hits 1"
    before = deep.stat()
    deep.write_text(deep.read_text().replace("3", "4"))
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run() == "4 compiled 1 hits 0"


def test_a_global_read_from_the_environment_or_rebound(project):
    project.write(
        "main.py",
        REPORT,
        """
        FACTOR = int(os.environ["FACTOR"])
        @tr.kernel
        def fetch(out):
            out[tr.index()] = FACTOR
        first = result(fetch)
        FACTOR *= 10
        print(first, result(fetch))
        """,
    )
    assert [project.run(FACTOR=factor) for factor in "252"] == ["2 20", "5 50", "2 20"]


@pytest.mark.parametrize("order", [("double", "negate"), ("negate", "double")])
def test_one_factory_wraps_two_functions(project, order):
    project.write(
        "main.py",
        REPORT,
        """
        def double(x):
            return 2 * x
        def negate(x):
            return -x
        def factory(function):
            @tr.kernel
            def wrapped(out, x):
                out[tr.index()] = function(x)
            return wrapped
        found = {name: result(factory(globals()[name]), 7) for name in sys.argv[1:]}
        report(found["double"], found["negate"])
        """,
    )
    assert project.run(*order) == "14 -7 compiled 2 hits 0"
    assert project.run(*reversed(order)) == "14 -7 compiled 0 hits 2"


@pytest.mark.slow
def test_a_damaged_entry_is_noticed_rebuilt_and_replaced(project):
    project.write("main.py", REPORT, SEVEN)
    project.run()
    damages = [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
    ]
    for damage in damages:
        for entry in project.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        assert project.run() == "7 compiled 1 hits 0"
    assert project.run() == "7 compiled 0 hits 1"


@pytest.mark.slow
def test_twenty_runs_with_an_object_argument_add_nothing_after_the_first(project):
    project.write(
        "main.py",
        REPORT,
        """
        class Line:
            def __init__(self, slope):
                self.slope, self.tag = slope, object()
            def __call__(self, x):
                return self.slope * x
        @tr.kernel
        def sample(out, line):
            out[tr.index()] = line(2)
        report(result(sample, Line(int(sys.argv[1]))))
        """,
    )
    project.run("0")
    entries = project.entries()
    for n in range(1, 20):
        assert project.run(str(n), PYTHONHASHSEED=str(n)) == f"{2 * n} compiled 0 hits 1"
    assert project.entries() == entries


def test_a_hit_survives_a_move_and_an_unrelated_edit_and_names_the_new_line(project):
    script = """
        def fetch(x, i):
            return x[i]
        @tr.kernel
        def overrun(out):
            out[tr.index()] = fetch(out, 5)
        try:
            result(overrun)
        except IndexError as error:
            report(str(error).splitlines()[-1].strip())
        """
    for extra, counts in (("", "1 hits 0"), ("def other():\n    return 1\n" * 3, "0 hits 1")):
        project.folder = project.folder.rename(f"{project.folder}-moved")
        path = project.write("main.py", REPORT, extra, script)
        line = path.read_text().splitlines().index("    return x[i]") + 1
        assert project.run() == f'File "{path.resolve()}", line {line} compiled {counts}'


def test_options_are_part_of_the_key(project):
    project.write(
        "main.py",
        REPORT,
        """
        def seven(out):
            out[tr.index()] = 7
        choices = ({}, {"checks": False}, {"fma": False}, {"fastmath": True}, {})
        report(*(result(tr.kernel(**options)(seven)) for options in choices))
        """,
    )
    assert project.run() == "7 7 7 7 7 compiled 4 hits 1"


def test_a_hit_imports_neither_front_end_nor_passes(project):
    stages = ("treadle.compiler.frontend", "treadle.compiler.passes", "treadle.compiler.llvm")
    stages += ("treadle.runtime.cache.upkeep",)
    listing = f"print(any(name.startswith({stages}) for name in sys.modules))"
    project.write("main.py", REPORT, SEVEN, listing)
    assert project.run() == "7 compiled 1 hits 0\nTrue"
    assert project.run() == "7 compiled 0 hits 1\nFalse"


# Permissions do not stop the superuser, but a limit on the size of files does.
NO_WRITING = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"


@posix
def test_a_read_only_cache_still_hits(project):
    project.write("main.py", REPORT, SEVEN)
    project.run()
    project.write("main.py", NO_WRITING, REPORT, SEVEN)
    folders = [project.cache, *(entry.parent for entry in project.entries())]
    [folder.chmod(0o500) for folder in folders]
    try:
        assert (project.run(), project.errors) == ("7 compiled 0 hits 1", "")
    finally:
        [folder.chmod(0o700) for folder in folders]


@posix
@pytest.mark.parametrize("trouble", ["full disk", "no home", "open to all"])
def test_an_unusable_cache_costs_one_warning(project, trouble):
    limit = NO_WRITING * (trouble == "full disk")
    path = project.write("main.py", limit, REPORT, SEVEN, SEVEN.replace("7", "8"))
    variables = {}
    if trouble == "no home":
        variables = {"HOME": str(path / "home"), "TREADLE_CACHE_DIR": None, "XDG_CACHE_HOME": None}
    elif trouble == "open to all":
        project.cache.mkdir()
        project.cache.chmod(0o777)
    assert project.run(**variables) == "7 compiled 1 hits 0\n8 compiled 2 hits 0"
    assert project.errors.count("RuntimeWarning") == 1 and "TREADLE_CACHE_DIR" in project.errors
    assert not project.entries()


@posix
def test_an_unusable_cache_does_not_stop_a_kernel_when_warnings_are_errors(project):
    strict = "import warnings\nwarnings.simplefilter('error')\n"
    project.write("main.py", strict, NO_WRITING, REPORT, SEVEN)
    assert project.run() == "7 compiled 1 hits 0"
    assert project.errors.count("RuntimeWarning") == 1


KILLED_MID_WRITE = """
def die(temporary, path):
    os.truncate(temporary, os.path.getsize(temporary) // 2)
    os.kill(os.getpid(), 9)
if sys.argv[1:]:
    os.replace = die
    from treadle.runtime.cache import store
    store.write("victim", "unfinished", bytes(5000))
"""


@pytest.mark.slow
@posix
def test_sixteen_processes_fill_one_cache_while_it_is_deleted_and_one_is_killed(tmp_path):
    project = Project(tmp_path)
    kernels = (SEVEN.replace("7", str(n)) for n in range(4))
    project.write("main.py", KILLED_MID_WRITE, REPORT, *kernels)
    # Half of them evict as well.
    processes = [project.start(TREADLE_CACHE_SIZE=size) for size in ("40K", None) * 8]
    victim = project.start("victim")
    while any(process.poll() is None for process in processes):
        for entry in list(project.cache.glob("*"))[::2]:
            if not entry.name.startswith("victim"):
                shutil.rmtree(entry, ignore_errors=True)
        time.sleep(0.02)
    project.finish(victim, status=-9)
    for process in [*processes, project.start()]:
        assert [line[0] for line in project.finish(process).splitlines()] == list("0123")
        assert project.errors == ""
    assert project.run().endswith("3 compiled 0 hits 4")


def test_code_for_a_newer_gpu_is_a_miss(tmp_path, gpu):
    project = Project(tmp_path, gpu)
    older = """
        from treadle.backends.cuda import description
        if sys.argv[1:]:  # Every GPU now counts as one of the oldest generation.
            description._PTX_VERSIONS = dict([min(description._PTX_VERSIONS.items())])
        """
    project.write("main.py", older, REPORT, SEVEN)
    assert project.run() == "7 compiled 1 hits 0"
    assert project.run("older") == "7 compiled 1 hits 0"
    assert project.run() == "7 compiled 0 hits 1"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")
def test_code_for_a_newer_processor_is_a_miss(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", REPORT, SEVEN)
    assert project.run(TREADLE_CPU=None) == "7 compiled 1 hits 0"
    assert project.run(TREADLE_CPU="x86-64-v2") == "7 compiled 1 hits 0"
    assert project.run(TREADLE_CPU=None) == "7 compiled 0 hits 1"


def test_the_log_names_each_compile_why_it_missed_and_its_times(project):
    project.write("main.py", REPORT, "GAIN = int(sys.argv[1])\n", SEVEN.replace("7", "GAIN"))
    project.run("1", TREADLE_LOG="1")
    assert "seven" in project.errors and " ms" in project.errors
    project.run("1", TREADLE_LOG="1")
    assert project.errors == ""
    project.run("2", TREADLE_LOG="1")
    assert "GAIN" in project.errors


def test_the_log_names_a_change_of_alignment(monkeypatch, capsys):
    @tr.kernel
    def clear(z):
        z[tr.index()] = 0

    parts = np.ones(10, np.float32)
    clear(parts.view(np.complex64))
    monkeypatch.setenv("TREADLE_LOG", "1")
    clear(parts[1:-1].view(np.complex64))
    assert "the alignment of `z` changed from 8 to 4 bytes" in capsys.readouterr().err
