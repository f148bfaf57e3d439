"""Writes the cubin that an example's producer compiles for its own launcher, and its entry's name. It needs no GPU."""

import sys
import tempfile
from pathlib import Path

import numpy as np


def from_warp(architecture: str) -> tuple[bytes, str]:
    import gravity
    import warp as wp

    with tempfile.TemporaryDirectory() as folder:
        number = int(architecture.removeprefix("sm_").rstrip("a"))
        wp.compile_aot_module(gravity, arch=number, module_dir=folder, use_ptx=False)
        (cubin,) = Path(folder).glob("*.cubin")
        return cubin.read_bytes(), f"{gravity.accelerate.get_mangled_name()}_cuda_kernel_forward"


def from_cute(architecture: str) -> tuple[bytes, str]:
    from cutlass import cute
    from row_norms import row_norms

    x, y = (cute.runtime.from_dlpack(np.ones(shape, np.float32)).mark_layout_dynamic() for shape in ((8, 8), 8))
    compiled = cute.compile(row_norms, x, y, 1.0, options=f"--gpu-arch {architecture} --keep-cubin")
    (entry,) = compiled.kernel_info
    return compiled.__cubin__, entry


def main() -> None:
    kernel, architecture = sys.argv[1:]
    cubin, entry = {"accelerate": from_warp, "row_norms": from_cute}[kernel](architecture)
    Path(f"{kernel}.cubin").write_bytes(cubin)
    Path(f"{kernel}.entry").write_text(entry)


if __name__ == "__main__":
    main()
