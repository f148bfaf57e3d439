"""Holds verdicts to what kernels do: whatever is `proved` must pass a checked run, on any data.

Each kind of program has a function `check(bench, seed)`, which raises AssertionError or returns how many kernels it ran.
"""

from . import cuda_programs, guarded_programs, ir_programs, pipeline_programs, ptx_programs, safe_programs

KINDS = {
    "cuda": cuda_programs.check,
    "guards": guarded_programs.check,
    "pipelines": pipeline_programs.check,
    "ptx": ptx_programs.check,
    "ir": ir_programs.check,
    "simt": safe_programs.check_simt,
    "tile": safe_programs.check_tile,
}
