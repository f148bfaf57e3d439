"""Lets Numba compile on a machine without a GPU. Takes effect if and when the user's file imports numba.cuda."""

import importlib.util
import os
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from ferrule_producer.model import Target


def compute_capability(target: Target) -> tuple[int, int]:
    return divmod(target.architecture, 10)


class NvrtcProgram:
    """Replaces cuda.core's Program, which asks the driver before it compiles Numba's f16 support code to PTX."""

    def __init__(self, source: str, language: str, options: Any) -> None:
        self.source = source
        self.options = options

    def compile(self, output: str, logs: object) -> str:
        nvrtc: Any = importlib.import_module("cuda.bindings.nvrtc")
        flags = self.options.as_bytes("nvrtc")
        _, program = nvrtc.nvrtcCreateProgram(self.source.encode(), b"support.cu", 0, [], [])
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS
        size, fetch = (
            (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            if failed
            else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        )
        text = bytes(size(program)[1])
        fetch(program, text)
        nvrtc.nvrtcDestroyProgram(program)
        if failed:
            raise RuntimeError(text.decode().rstrip("\0"))
        return text.decode().rstrip("\0")


def restore_row_stack() -> None:
    """numba-cuda 0.30 uses a function that NumPy 2.5 removed."""
    numpy = importlib.import_module("numpy")
    vars(numpy).setdefault("row_stack", numpy.vstack)


def detach_from_gpu(target: Target) -> None:
    restore_row_stack()
    vars(importlib.import_module("numba.cuda.cudadrv.nvrtc"))["Program"] = NvrtcProgram
    warnings.filterwarnings("ignore", "Could not find source for function")
    dispatcher: Any = importlib.import_module("numba.cuda.dispatcher")
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=compute_capability(target))

    # A kernel that is decorated with a signature would be compiled and loaded at once.
    def record_signature(kernel: Any, signature: Any) -> None:
        vars(kernel).setdefault("ferrule_signatures", []).append(signature)

    dispatcher.CUDADispatcher.compile = record_signature
    disable_compile = dispatcher.CUDADispatcher.disable_compile
    dispatcher.CUDADispatcher.disable_compile = lambda function, value=True: (
        disable_compile(function, value) if function.overloads else None
    )


def forget_compiled(function: Any) -> None:
    """Numba keeps what it has compiled, with the globals of that time. Stated signatures stay compiled."""
    if function._can_compile:
        function.overloads.clear()


class NumbaImportWatcher:
    def __init__(self, target: Target) -> None:
        self.target = target

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "numba.cuda":
            return None
        sys.meta_path.remove(self)
        restore_row_stack()
        spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_detach(module: ModuleType) -> None:
            execute(module)
            detach_from_gpu(self.target)

        loader.exec_module = execute_and_detach
        return spec


def install(target: Target) -> None:
    # With the linker's own toolkit, Numba's PTX is never too new for the assembler.
    os.environ["CUDA_HOME"] = target.toolkit
    os.environ.pop("CUDA_PATH", None)
    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)
    if "numba.cuda" in sys.modules:
        detach_from_gpu(target)
    else:
        sys.meta_path.insert(0, NumbaImportWatcher(target))
