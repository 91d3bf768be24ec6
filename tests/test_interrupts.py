"""Ctrl-C at any point of a compilation leaves nothing broken. `interrupting.py` can try more."""

import os
import re
from pathlib import Path

import pytest
from projects import Project

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="each trial is a fork")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "count", "within"),
    [
        ("first", 4, ""),
        ("first", 6, "/frontend/"),
        ("first", 4, "runtime/native"),
        ("first", 2, "__set_name__"),
        ("later", 30, ""),
        ("later", 20, "runtime/native"),
        ("later", 20, "treadle/runtime/cache"),
        ("later", 20, "treadle/capture"),
        ("cached", 4, "treadle"),
        ("interpreted", 4, "treadle/debug"),
    ],
)
def test_the_next_attempt_succeeds(tmp_path, scenario, count, within):
    script = str(Path(__file__).with_name("interrupting.py"))
    shown = Project(tmp_path).run(scenario, str(count), "0", within, program=(script,))
    report = re.fullmatch(r"(\d+) interrupts among \d+ points", shown)
    assert report and int(report[1]) >= count / 2, shown


AGAIN_AND_AGAIN = """
import signal

@tr.kernel
def fill(out):
    out[tr.index()] = np.linalg.norm(np.array([3.0, 4.0]))

pressed = set()
def press_once_in_each_module(event, arguments):
    file = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
    if "frontend" in file and file not in pressed:
        pressed.add(file)
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press_once_in_each_module)
out = np.zeros(1)
for _ in range(100):
    try:
        fill(out)
        break
    except KeyboardInterrupt:
        pass
print(out, len(pressed) > 30)
"""


def test_ctrl_c_again_while_imports_are_being_finished(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", AGAIN_AND_AGAIN)
    assert project.run() == "[5.] True"
