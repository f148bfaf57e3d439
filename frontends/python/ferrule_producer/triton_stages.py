"""Runs Triton's compiler as far as PTX, without a GPU.

`triton.compile` would go on to ptxas, which refuses foreign calls.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia
from triton.compiler import ASTSource, make_backend

from ferrule_producer.cache import remember
from ferrule_producer.model import Json, Target
from ferrule_producer.triton_arguments import Specialisation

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
    return kind(call.kernel, call.signature(), call.constants, call.attributes())


def run(call: Specialisation, chosen: dict[str, object], target: Target, capability: int) -> Compiled:
    gpu = GPUTarget("cuda", capability, 32)
    # Code that asks `tl.target_info` must hear of the link's target, not of this machine's GPU.
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: gpu))
    backend = make_backend(gpu)
    defaults = {
        # Triton picks instructions by this, and the linker's ptxas may be older than its own.
        "ptx_version": min(target.ptx_version, nvidia.ptx_get_version(own_ptxas(capability).version)),
        # Triton 3.9 warns if this is left to it.
        "enable_fp_fusion": triton.knobs.language.default_fp_fusion,
    }
    options = backend.parse_options(defaults | chosen)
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
        return {name: metadata[name] for name in ("name", "num_warps", "num_ctas", "num_stages", "shared")} | {
            "ptx": code,
            "descriptors": metadata.get("tensordesc_meta") or [],
            "scratch_sizes": [metadata[size] or 0 for size in SCRATCH_SIZES if size in metadata],
        }

    # Triton's first IR holds the helpers, the globals and the specialisation.
    key = [str(start), repr(options), triton.__version__, triton.__file__]
    return Compiled(capability=capability, **remember(target, key, lower))
