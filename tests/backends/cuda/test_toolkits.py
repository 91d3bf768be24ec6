"""Errors and the doctor name the extra that suits the driver and the GPU."""

import enum
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from treadle.backends.cuda import driver, toolkits
from treadle.cli import doctor, probes
from treadle.runtime.native import toolchain
from treadle.runtime.native.processors import host_target


def install_driver(monkeypatch, version, *capabilities):
    def answer(place, value):
        place._obj.value = value

    library = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDriverGetVersion=lambda place: answer(place, version),
        cuDeviceGetCount=lambda place: answer(place, len(capabilities)),
        cuDeviceGet=answer,
        cuDeviceGetAttribute=lambda place, key, gpu: answer(
            place, divmod(capabilities[gpu.value], 10)[key - 75]
        ),
    )
    monkeypatch.setattr(toolkits, "driver_library", lambda: library)


@pytest.mark.parametrize(
    ("version", "gpus", "extra"),
    [
        (13000, [90], "cuda"),
        (12040, [90], "cuda12"),
        (13000, [90, 70], "cuda12"),
        (13000, [61, 75], "cuda"),
        (0, [], "cuda"),
    ],
)
@pytest.mark.parametrize("installed", [{}, {"cuda-bindings": "13.0.3", "nvidia-nvvm": "13.0.88"}])
def test_the_doctor_names_the_extra(monkeypatch, version, gpus, extra, installed):
    install_driver(monkeypatch, version, *gpus)
    monkeypatch.setattr(doctor, "_installed", installed.get)
    monkeypatch.setattr(doctor.sys, "platform", "linux")
    found = dict.fromkeys(("driver", "nvrtc", "libdevice"), {"error": "absent"})
    checks = {c.name: c for c in doctor._gpu_parts(found | {"release": probes.release()})}
    assert f"treadle[{extra}]" in checks["nvrtc"].remedy
    unfit = bool(installed) and extra == "cuda12"
    assert checks["extra"].status == ("warning" if unfit else "ok")
    assert ("pip uninstall nvidia-nvvm\n" in checks["extra"].remedy) == unfit


@pytest.mark.parametrize(
    ("version", "words"), [(12000, ["driver 530", "`cuda12`"]), (12040, ["`cuda12`"]), (13000, [])]
)
def test_code_that_an_old_driver_cannot_read(monkeypatch, version, words):
    install_driver(monkeypatch, version)
    api = SimpleNamespace(
        CUresult=enum.IntEnum("CUresult", {"CUDA_ERROR_UNSUPPORTED_PTX_VERSION": 222}),
        cuGetErrorString=lambda status: (0, b"unsupported toolchain"),
        cuDriverGetVersion=lambda: (0, version),
    )
    monkeypatch.setattr(driver, "api", lambda: api)
    message = str(driver.failure("cuLinkAddData", 222, "the log"))
    assert [word for word in ("driver 530", "`cuda12`") if word in message] == words
    assert "the log" in message


def test_the_doctor_would_remove_all_that_the_cuda_extra_takes_from_cuda_13():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    needs = project["optional-dependencies"]["cuda"]
    assert {n.partition(">")[0] for n in needs if ">=13" in n} <= {*doctor._CUDA_13_PACKAGES}


_NOT_TO_BE_COPIED = """
declare void @work(i32) noduplicate
define void @run(i32 %count) {
entry:
  br label %turn
turn:
  %done = phi i32 [0, %entry], [%next, %turn]
  call void @work(i32 %done)
  %next = add i32 %done, 1
  %more = icmp slt i32 %next, %count
  br i1 %more, label %turn, label %end, !llvm.loop !0
end:
  ret void
}
!0 = distinct !{!0, !{!"llvm.loop.unroll.count", i32 4}}
"""


def test_a_loop_that_cannot_be_unrolled_prints_nothing(capfd):
    assembly = toolchain.generate(host_target(), _NOT_TO_BE_COPIED, None, True)
    assert b"work" in assembly and capfd.readouterr().err == ""
