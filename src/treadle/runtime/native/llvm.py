"""Calls LLVM through the C functions of llvmlite's shared library.

Importing `llvmlite.binding` would take longer than all the rest of a cached first launch. The
library's interface is fixed within a minor version, and the tests compare it with this table.
"""

import ctypes
import functools
import os
from typing import Any

from treadle.errors import DeviceError

_SUPPORTED = (0, 50)

# A pointer, a string, an int, a size and a bool. `o` takes a string that the function makes.
_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "i": ctypes.c_int,
    "z": ctypes.c_size_t,
    "b": ctypes.c_bool,
    "o": ctypes.c_void_p,
    "-": None,
}
_STARTS = "AllTargetInfos", "AllTargets", "AllTargetMCs", "AllAsmPrinters", "NativeAsmParser"
_PASSES = "AlwaysInliner", "DCE", "GlobalDCE", "InstCombine", "LoopRotate", "SROA", "SimplifyCFG"
_DISPOSED = """FunctionsIter GlobalsIter MemoryBuffer NewModulePassManger PassBuilder
PipelineTuningOptions String TargetData"""
# Each function's result, and then its parameters.
SIGNATURES = {
    **{f"Initialize{part}": "-" for part in _STARTS},
    **{f"module_Add{name}Pass": "-p" for name in (*_PASSES, "Sinking")},
    **{f"Dispose{kind}": "-p" for kind in _DISPOSED.split()},
    **{"GetVersionInfo": "i", "SetCommandLine": "-ss", "GetProcessTriple": "-o"},
    **{"GetHostCPUName": "-o", "GetHostCPUFeatures": "io", "GetTargetFromTriple": "pso"},
    **{"CreateTargetMachine": "ppsssissiis", "CreateTargetMachineData": "pp"},
    **{"CopyStringRepOfTargetData": "-po", "ContextCreate": "p", "ContextDispose": "-p"},
    **{"ParseAssembly": "ppso", "ParseBitcode": "ppszo", "VerifyModule": "bpo"},
    **{"LinkModules": "ippo", "PrintModuleToString": "-po", "WriteBitcodeToString": "-ppp"},
    **{"SetTarget": "-ps", "SetDataLayout": "-ps", "GetValueName": "sp", "IsDeclaration": "ip"},
    **{"ModuleFunctionsIter": "pp", "FunctionsIterNext": "pp", "SetLinkage": "-pi"},
    **{"ModuleGlobalsIter": "pp", "GlobalsIterNext": "pp", "CreatePipelineTuningOptions": "p"},
    **{"PTOSetLoopVectorization": "-pb", "PTOSetSLPVectorization": "-pb"},
    **{"CreatePassBuilder": "ppp", "buildPerModuleDefaultPipeline": "ppi"},
    **{"CreateNewModulePassManager": "p", "RunNewModulePassManager": "-ppp"},
    **{"TargetMachineEmitToMemory": "pppio", "GetBufferStart": "pp", "GetBufferSize": "zp"},
    **{"CreateLLJITCompiler": "ppbbo", "LLJIT_Link": "ppspzpzpzo", "LLJITDispose": "-p"},
    "LLJIT_Dylib_Tracker_Dispose": "bpo",
}


@functools.cache
def llvmlite_version() -> str:
    """The installed version, found without loading LLVM."""
    wanted = f"llvmlite {'.'.join(map(str, _SUPPORTED))}"
    remedy = f'Run `pip install "{wanted.replace(" ", "==")}.*"`.'
    try:
        import llvmlite
    except ImportError as error:
        raise DeviceError(
            f"Treadle needs {wanted}, which cannot be imported: {error}\n{remedy}"
        ) from None
    version = str(llvmlite.__version__)
    if version.split(".")[:2] != [str(part) for part in _SUPPORTED]:
        raise DeviceError(f"Treadle needs {wanted}, but {version} is installed.\n{remedy}")
    return version


@functools.cache
def _library() -> ctypes.CDLL:
    """With every target registered."""
    version = llvmlite_version()
    try:
        from llvmlite import utils

        folder = os.path.join(os.path.dirname(utils.__file__), "binding")
        library = ctypes.CDLL(os.path.join(folder, utils.get_library_name()))
    except (ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DeviceError(
            f"llvmlite {version} is installed, but cannot load LLVM: {cause}\n"
            f'Run `pip install --force-reinstall "llvmlite=={version}"`.'
        ) from error
    for part in _STARTS:
        library[f"LLVMPY_Initialize{part}"]()
    return library


@functools.cache
def function(name: str) -> Any:
    found = _library()[f"LLVMPY_{name}"]
    found.restype, *parameters = map(_TYPES.__getitem__, SIGNATURES[name])
    found.argtypes = parameters
    return found


def call(name: str, *arguments: Any) -> Any:
    """If its last parameter takes a complaint, that is raised as a `RuntimeError`."""
    if not SIGNATURES[name].endswith("o"):
        return function(name)(*arguments)
    result, complaint = _with_text(name, arguments)
    if complaint:
        raise RuntimeError(complaint)
    return result


def text_from(name: str, *arguments: Any) -> str:
    """What a function gives through its last parameter."""
    return _with_text(name, arguments)[1]


def _with_text(name: str, arguments: tuple[Any, ...]) -> tuple[Any, str]:
    made = ctypes.c_char_p()
    result = function(name)(*arguments, ctypes.byref(made))
    text = (made.value or b"").decode(errors="replace")
    function("DisposeString")(made)
    return result, text


def version() -> str:
    return ".".join(map(str, call("GetVersionInfo").to_bytes(3)))
