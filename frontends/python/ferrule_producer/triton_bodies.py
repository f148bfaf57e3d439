"""Which bodies a Triton kernel needs, so that it runs on every GPU that the link's architecture admits.

Triton compiles for one chip. For sm_90 it makes sm_90a code, which no newer GPU runs, and for sm_80 it may take shared
memory that an A100 has and an sm_86 lacks. Its own choice stays the first body. Where that does not serve every GPU, a
fallback follows it, with fewer stages or without the chip's own instructions, and a launch takes the first that fits.
"""

import contextlib
from dataclasses import dataclass, replace

from ferrule_producer import assembler, triton_stages
from ferrule_producer.model import ContractError, Target
from ferrule_producer.triton_arguments import Specialisation
from ferrule_producer.triton_stages import Compiled

PORTABLE_CAPABILITY = 89
"""The newest for which Triton uses only instructions that all later GPUs have."""


@dataclass
class Bodies:
    preferred: Compiled
    fallback: Compiled | None = None
    preferred_is_for_one_chip: bool = False


def nearest_capability(target: Target) -> int:
    """The linker's toolkit may know GPUs that this Triton does not. It then compiles for an older one of the family."""
    known = assembler.capabilities(triton_stages.own_ptxas(target.architecture).path)
    family = [each for each in known if each // 10 == target.architecture // 10 and each <= target.architecture]
    return max(family, default=min(target.architecture, PORTABLE_CAPABILITY))


def compile_for(call: Specialisation, target: Target, capability: int) -> Compiled:
    """Without clusters, one block runs each program, with the same result. Gluon's layouts count on the blocks."""
    options = call.options
    if capability < 90 and not call.is_gluon and not call.contract.states_cluster:
        options = options | {"num_ctas": 1}
    return triton_stages.run(call, options, target, capability)


def with_fewer_stages(code: Compiled, call: Specialisation, target: Target) -> Compiled | None:
    """The most stages that fit on every GPU. None if no number does."""
    if call.is_gluon or call.contract.states_shared:
        return None
    while code.shared > target.portable_shared:
        if code.num_stages <= 1:
            return None
        options = call.options | {"num_ctas": code.num_ctas, "num_stages": code.num_stages - 1}
        smaller = triton_stages.run(call, options, target, code.capability)
        if smaller.shared >= code.shared:
            return None
        code = replace(smaller, has_fewer_stages=True)
    return code


def compile_bodies(call: Specialisation, target: Target) -> Bodies:
    own = compile_for(call, target, nearest_capability(target))
    is_exact = target.suffix == "a" and own.capability == target.architecture
    if is_exact or (own.capability < 90 and not call.is_gluon) or assembler.accepts(own.ptx, target, target.suffix):
        return Bodies(own, with_fewer_stages(own, call, target) if own.shared > target.portable_shared else None)

    fits_chip = target.architecture >= 90 and assembler.accepts(own.ptx, target, "a")
    portable = None
    if not call.is_gluon:
        # The kernel may use a part of the language that Triton has only for the newer GPU.
        with contextlib.suppress(Exception):
            portable = compile_for(call, target, PORTABLE_CAPABILITY)
    if portable and assembler.accepts(portable.ptx, target, target.suffix):
        portable = with_fewer_stages(portable, call, target) or portable
        return Bodies(own, portable, preferred_is_for_one_chip=True) if fits_chip else Bodies(portable)
    if fits_chip:
        chip = f"sm_{target.architecture}a"
        raise ContractError(
            call.contract, f"'{call.contract.name}' uses instructions that only {chip} has; link it with --arch {chip}"
        )
    # The linker's own run of ptxas reports the line.
    return Bodies(own)
