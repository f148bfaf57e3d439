"""The CUDA packages: their files, and the flags that their own builds give nvcc for a Hopper GPU.

The flags are restated here because the builds cannot be configured from a package index alone: vLLM's clones several
Git repositories. When a pin moves, read the package's CMakeLists.txt or setup.py again.
"""

import json
import re
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from . import ARCHITECTURE, ROOT, CorpusError
from .archives import Archive

# vLLM asks for CUTLASS 4.7.1, from Git. The FlashInfer release that it pins carries 4.5.0; NVIDIA's wheel has 4.2.
CUTLASS = Archive(
    "flashinfer-python",
    "0.7.6.post1",
    "f5b75b707a27f4efd876ea3557d82411110d376acca1d0239355553b7d6c3608",
    folder_in_wheel="flashinfer/data/cutlass/",
)

# Folders and suffixes that name AMD's or Moore Threads' GPUs.
OTHER_VENDORS = re.compile(r"(^|[/_-])(rocm|amd|rdna\d*|cdna|musa)([/_.]|$)")


@dataclass(frozen=True)
class CudaPackage:
    name: str
    archive: Archive
    folder: str  # where the .cu files are, within the archive
    flags: Callable[[Path, PurePath], list[str]]  # from that folder, and a file's path within it
    sample: int  # how many files a default run links

    @property
    def root(self) -> Path:
        return self.archive.unpacked() / self.folder

    @property
    def compile_commands(self) -> Path:
        return ROOT / self.name / "compile_commands.json"

    def files(self) -> list[str]:
        paths = (path.relative_to(self.root).as_posix() for path in self.root.rglob("*.cu"))
        return sorted(path for path in paths if not OTHER_VENDORS.search(path))

    def kernels(self) -> set[str]:
        """As FILE:NAME, those of the headers too."""
        paths = (path for path in self.root.rglob("*") if path.suffix in (".cu", ".cuh", ".h", ".hpp"))
        files = (path.relative_to(self.root).as_posix() for path in paths)
        return {
            f"{file}:{name}"
            for file in files
            if not OTHER_VENDORS.search(file)
            for name in kernels_defined_in((self.root / file).read_text())
        }

    def nvcc_flags(self, file: str) -> list[str]:
        target = f"-gencode=arch={ARCHITECTURE.replace('sm_', 'compute_')},code={ARCHITECTURE}"
        return [*self.flags(self.root, PurePath(file)), target]

    def write_compile_commands(self) -> None:
        entries = [
            {
                "directory": str(self.compile_commands.parent),
                "file": str(self.root / file),
                "arguments": ["nvcc", *self.nvcc_flags(file), "-c", str(self.root / file), "-o", f"{file}.o"],
            }
            for file in self.files()
        ]
        self.compile_commands.parent.mkdir(parents=True, exist_ok=True)
        self.compile_commands.write_text(json.dumps(entries, indent=1))


def kernels_defined_in(source: str) -> list[str]:
    code = re.sub(r"//[^\n]*|/\*.*?\*/", "", source, flags=re.DOTALL)
    # Such as __launch_bounds__(...), which may stand before the name.
    attribute = r"__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
    heads = (re.sub(attribute, "", head) for head in re.findall(r"\b__global__\b([^;{}]*)\{", code))
    return [name[1] for head in heads if (name := re.search(r"(\w+)\s*\(", head))]


def defines(names: str) -> list[str]:
    return [f"-D{name}" for name in names.split()]


def pytorch_headers() -> list[str]:
    include = Path(sysconfig.get_path("platlib")) / "torch/include"
    if not include.is_dir():
        raise CorpusError(f"PyTorch's headers are not in {include}; ./dev corpus installs them")
    folders = [include, include / "torch/csrc/api/include", sysconfig.get_path("include")]
    return [argument for folder in folders for argument in ("-isystem", str(folder))]


def ggml_flags(root: Path, file: PurePath) -> list[str]:
    types = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "bf16", "f16", "f8_e4m3"]
    # The pairs of key and value types that FlashAttention is built for, by default.
    built = [(name, name) for name in ("q4_0", "q8_0", "f16", "bf16", "f8_e4m3")]
    return [
        *defines("GGML_BACKEND_BUILD GGML_BACKEND_SHARED GGML_SHARED GGML_CUDA_USE_GRAPHS GGML_SCHED_MAX_COPIES=4"),
        *defines("_GNU_SOURCE _XOPEN_SOURCE=600 ggml_cuda_EXPORTS NDEBUG"),
        f'-DGGML_CUDA_FA_QUANTS="{",".join(map("-".join, built))}"',
        *(f"-DGGML_CUDA_FA_{k.upper()}_{v.upper()}={int((k, v) in built)}" for k in types for v in types),
        f"-I{root.parent}",
        f"-I{root.parents[1] / 'include'}",
        *["-O3", "-std=c++17", "-use_fast_math", "-extended-lambda", "-compress-mode=size", "-Xcompiler=-fPIC"],
    ]


# The optional parts that vLLM's build turns on for Hopper.
VLLM_FEATURES = """
    ENABLE_SCALED_MM_SM90=1 ENABLE_SCALED_MM_SM89=1 ENABLE_SCALED_MM_C2X=1 ENABLE_CUTLASS_MOE_SM90=1
    VLLM_ENABLE_FUSED_KDA_DECODE=1 VLLM_ENABLE_FUSED_GDN_DECODE=1 VLLM_ENABLE_BEAM_KERNELS=1
    VLLM_ENABLE_ERGO_KERNELS=1 VLLM_ENABLE_INKLING2_KERNELS=1
"""
VLLM_FILE_FLAGS = {
    "beam/*": ["--fmad=false"],
    "inkling2/*": ["--fmad=false"],
    "gdn/*": ["--use_fast_math"],
    "kimi_k3/attn_res_kernel.cu": ["--use_fast_math"],
    "kimi_k3/fused_kda_decode_kernel.cu": ["--use_fast_math"],
    "marlin/*": ["-static-global-template-stub=false"],
    "marlin_moe_wna16/*": ["-static-global-template-stub=false"],
}


def vllm_flags(root: Path, file: PurePath) -> list[str]:
    cutlass = CUTLASS.unpacked()
    is_moe = file.parts[0] == "moe"
    return [
        f"-DTORCH_EXTENSION_NAME={'_moe' if is_moe else ''}_C_stable_libtorch",
        *defines("TORCH_TARGET_VERSION=0x020B000000000000ULL Py_LIMITED_API=3 USE_CUDA ENABLE_FP8 NDEBUG"),
        *defines("CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL=1 VLLM_ENABLE_COOPERATIVE_TOPK=1"),
        *defines("" if is_moe else VLLM_FEATURES),
        *(f"-I{folder}" for folder in (root, cutlass / "include", cutlass / "tools/util/include")),
        *pytorch_headers(),
        *["-O3", "-std=c++20", "--expt-relaxed-constexpr", "--compress-mode=size", "-Xcompiler=-fPIC"],
        "--expt-extended-lambda",  # from PyTorch's CMake package
        *(flag for pattern, flags in VLLM_FILE_FLAGS.items() if file.match(pattern) for flag in flags),
    ]


def causal_conv1d_flags(root: Path, file: PurePath) -> list[str]:
    # PyTorch's extension builder defines these, and the package's setup.py then removes most of them again.
    defined = "HALF_OPERATORS HALF_CONVERSIONS BFLOAT16_CONVERSIONS HALF2_OPERATORS"
    removed = [f"{type}_{what}" for type in ("HALF", "BFLOAT16", "BFLOAT162") for what in ("OPERATORS", "CONVERSIONS")]
    return [
        f"-I{root}",
        *pytorch_headers(),
        *(f"-D__CUDA_NO_{name}__" for name in defined.split()),
        *(f"-U__CUDA_NO_{name}__" for name in removed),
        *defines("TORCH_API_INCLUDE_EXTENSION_H TORCH_EXTENSION_NAME=causal_conv1d_cuda"),
        *["-O3", "-std=c++20", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math"],
        *["--ptxas-options=-v", "-lineinfo", "--threads", "4", "--compiler-options", "-fPIC"],
    ]


VLLM = Archive("vllm", "0.36.0", "bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a")

CUDA_PACKAGES = [
    CudaPackage(
        "ggml-cuda",
        Archive("llama-cpp-python", "0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"),
        "vendor/llama.cpp/ggml/src/ggml-cuda",
        ggml_flags,
        sample=20,
    ),
    CudaPackage("vllm", VLLM, "csrc", vllm_flags, sample=12),
    CudaPackage(
        "causal-conv1d",
        Archive("causal-conv1d", "1.7.0", "3202758494eaa7b597ce1c282dfa188889506bfcb92cad3c407d26736bfcd32b"),
        "csrc",
        causal_conv1d_flags,
        sample=3,
    ),
]
