"""Runs Triton's compiler as far as PTX, without a GPU.

`triton.compile` would go on to ptxas, which refuses foreign calls.
"""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia
from triton.compiler import ASTSource, make_backend
from triton.compiler.compiler import parse

from ferrule._triton_ptx import with_true_lines
from ferrule_producer.cache import remember
from ferrule_producer.model import ContractError, Json, Target
from ferrule_producer.observations import recorder
from ferrule_producer.triton_arguments import Specialisation
from ferrule_producer.triton_helpers import with_stored_result
from ferrule_producer.triton_types import with_conversions

SCRATCH_SIZES = ["global_scratch_size", "profile_scratch_size"]
"""Each stands for a pointer that Triton adds to a kernel's parameters."""


@dataclass(frozen=True)
class Compiled:
    """The PTX, and what a launch needs to know."""

    ptx: str
    name: str
    capability: int
    num_warps: int
    num_ctas: int
    num_stages: int
    shared: int
    descriptors: list[Json]
    scratch_sizes: list[int]
    has_fewer_stages: bool = False


def own_ptxas(capability: int) -> Any:
    """The one that Triton ships, and so tells which GPUs and which PTX this release was made for."""
    return nvidia.get_ptxas(capability)


def source_of(call: Specialisation) -> Any:
    kind = ASTSource
    if call.is_gluon:
        from triton.experimental.gluon._runtime import GluonASTSource

        kind = GluonASTSource
    kernel = with_conversions(call.kernel, call.constants, call.passed)
    if not call.contract.is_kernel:
        kernel = with_stored_result(kernel, call.contract)
    return kind(kernel, call.signature(), call.constants, call.attributes())


@functools.cache
def identify_compiler() -> list[object]:
    """Two builds of Triton may have one version, and hashing its library would take longer than most kernels do."""
    root = Path(triton.__file__).parent
    files = [*root.glob("_C/*.so"), *root.glob("compiler/*.py"), *root.glob("backends/nvidia/*.py"), Path(__file__)]
    stamps = {str(file): file.stat() for file in sorted(files)}
    return [(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in stamps.items()]


def settings() -> list[object]:
    """Those of the environment, and those that a program has made."""
    groups = knobs.compilation, knobs.language, knobs.nvidia
    made = [sorted((name, repr(value)) for name, value in vars(group).items()) for group in groups]
    prefixes = ("TRITON_", "LLVM_", "MLIR_", "DISABLE_", "NVPTX_")
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    return [made, sorted((variables | get_cache_invalidating_env_vars()).items())]


def refuse_what_cannot_be_kept(call: Specialisation, options: Any) -> None:
    """Each needs Triton's own launcher, or its own run of ptxas."""
    for name, is_set in {
        "launch_cooperative_grid": options.launch_cooperative_grid,
        "ptx_options": options.ptx_options,
        "TRITON_INSTRUMENTATION_MODE": options.instrumentation_mode or knobs.compilation.instrumentation_mode,
        "TRITON_KERNEL_OVERRIDE": knobs.compilation.override,
    }.items():
        if is_set:
            raise ContractError(call.contract, f"Ferrule cannot compile '{call.contract.name}' with Triton's {name}")


def run(call: Specialisation, chosen: dict[str, object], target: Target, capability: int) -> Compiled:
    gpu = GPUTarget("cuda", capability, 32)
    # Code that asks `tl.target_info` must hear of the link's target, not of this machine's GPU.
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: gpu))
    backend = make_backend(gpu)
    defaults = {
        # Triton picks instructions by this, and the linker's ptxas may be older than its own.
        "ptx_version": min(target.ptx_version, nvidia.ptx_get_version(own_ptxas(capability).version)),
        # Triton 3.9 warns if this is left to it.
        "enable_fp_fusion": knobs.language.default_fp_fusion,
    }
    debug = chosen.get("debug", call.kernel.debug) or knobs.runtime.debug
    options = backend.parse_options(defaults | chosen | {"debug": debug})
    refuse_what_cannot_be_kept(call, options)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = source_of(call)
    start = source.make_ir(gpu, options, backend.get_codegen_implementation(options), backend.get_module_map(), context)

    def lower() -> Json:
        code, metadata = start, {"target": gpu, **vars(options)}
        stages: dict[str, Any] = {}
        backend.add_stages(stages, options, source.language)
        for name, stage in stages.items():
            if name != "cubin":
                code = stage(code, metadata)
                if options.ir_override and options.ir_override.endswith(f".{name}"):
                    code = parse(options.ir_override, name, context)
        return {name: metadata[name] for name in ("name", "num_warps", "num_ctas", "num_stages", "shared")} | {
            "ptx": with_true_lines(code),
            "descriptors": metadata.get("tensordesc_meta") or [],
            "scratch_sizes": [metadata[size] or 0 for size in SCRATCH_SIZES if size in metadata],
        }

    # Triton's first IR holds the helpers, the globals and the specialisation.
    key = [str(start), options.hash(), capability, call.is_gluon, triton.__version__, identify_compiler(), settings()]
    is_cached = not options.ir_override and knobs.runtime.add_stages_inspection_hook is None
    if not is_cached:
        recorder.give_up()
    return Compiled(capability=capability, **remember(target.cache if is_cached else "", key, lower))
