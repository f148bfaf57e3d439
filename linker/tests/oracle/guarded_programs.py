"""CUDA C++ with indices from data and from scalars. A guard must stop each stray access, and no other."""

import warnings
from random import Random

import numpy as np

import ferrule
from launches import fenced

from .commands import link_what_links

KERNELS = 8
LAUNCHES = 24
PARAMETERS = "const int* x, const int* ids, int* y, int n, int rows, int w, int row_step, int step, int shift"


def generate(random):
    """The source and the contract, with NAME for the name."""
    is_strided = random.random() < 0.5

    def row():
        return random.choice(["id", "id", "id / 2", "id + shift", "rows - 1 - id", "id % rows", "i % rows", "shift"])

    def load(*columns):
        return f"v += x[({row()}) * row_step + ({random.choice(columns)}) * step];"

    def statement():
        body = " ".join(load("c", "c", "c", "w - 1 - c", "c / 2", "c + shift") for _ in range(random.randint(1, 3)))
        mask = random.choice(["", "", "if (id >= 0)", "if (id < rows)", "if (id != 3)"])
        return random.choice(
            [
                f"for (int c = 0; c < w; ++c) {mask} {{ {body} }}",
                f"for (int c = 0; c < w; c += 2) {{ {mask} {{ {body} }} __syncthreads(); }}",
                f"{mask} {{ {load('0', 'w - 1', 'shift', 'ids[n - 1]')} }}",
                f"for (int c = id; c < ids[0]; ++c) {{ {load('c')} }}",
            ]
        )

    source = f"""extern "C" __global__ void NAME({PARAMETERS}) {{
      int i = blockIdx.x * 32 + threadIdx.x, id = ids[min(i, n - 1)], v = 0;
      {statement()}
      {statement() * random.randint(0, 1)}
      if (i < n) y[i] = v;
    }}
    """
    contract = f"""kernel NAME(x: read i32[rows, w] {"strides [row_step, step]" * is_strided}, ids: read i32[n],
      y: write i32[n], n: i32, rows: i32, w: i32, row_step: i32, step: i32, shift: i32)
      block 32
      grid ceil_div(n, 32)
      requires rows > 0\n"""
    if not is_strided:
        source = source.replace("* row_step", "* w").replace("* step", "* 1")
    return source, contract, is_strided


def arguments(random, is_strided):
    rows, w, n = random.choice([1, 2, 5]), random.choice([0, 1, 3, 8]), random.choice([1, 7, 40])
    layout = random.choice(["dense", "padded", "transposed"]) if is_strided else "dense"
    x = fenced(np.arange(rows * w, dtype=np.int32).reshape(rows, w) + 1, layout)
    if is_strided and random.random() < 0.2:
        x = x[::-1]
    ids = [random.randrange(rows) for _ in range(n)]
    if random.random() < 0.4:
        ids[random.randrange(n)] = random.choice([-1, rows, rows + 1, 2 * rows])
    steps = {"row_step": x.strides[0] // 4, "step": x.strides[1] // 4}
    return {"x": x, "ids": fenced(np.int32(ids)), "shift": random.choice([0, 0, 0, 1, -1])} | steps


def outcome(kernel, given):
    """The result of a checked run, or its fault."""
    y = fenced(np.zeros(len(given["ids"]), np.int32))
    try:
        kernel.on(checked=True)(y=y, **given)
    except ferrule.KernelFault as fault:
        return str(fault)
    return y.tolist()


def check(bench, seed):
    random = Random(seed)
    kernels = {f"k{number}": generate(random) for number in range(KERNELS)}

    def write(names, clauses=""):
        source, contract = (
            "".join(kernels[name][part].replace("NAME", name) + tail for name in names)
            for part, tail in enumerate(("", clauses))
        )
        return bench.write("k.cu", source), bench.contract(contract)

    def link(clauses=""):
        link_what_links(bench, kernels, lambda names: write(names, clauses))
        with warnings.catch_warnings(action="ignore", category=ferrule.TrustWarning):
            return ferrule.load(bench.folder / "app.fer")

    guarded, plain = link(), link('  trust bounds "it is the reference"\n')
    for name in guarded:
        source, _, is_strided = kernels[name]
        for _ in range(LAUNCHES):
            given = arguments(random, is_strided)
            ours, expected = outcome(guarded[name], given), outcome(plain[name], given)
            is_right = "faulted: " in ours if isinstance(expected, str) else ours == expected
            assert is_right, f"{source}\n{given}\nwith guards: {ours}\nwithout: {expected}"
    return len(list(guarded))
