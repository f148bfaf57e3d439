"""Each function that nvcc declares, against what nvcc itself makes of it."""

import re

import numpy as np
import pytest

from nvcc_functions import calling_kernel, declared_functions
from workbench import ARCH

THREADS = 256
PER_KERNEL = 40
NUMBER = re.compile(r"(const )?((unsigned |signed )?(int|long|long long|short|char)( int)?|unsigned|float|double)")
# These depend on more than their arguments.
IMPURE = re.compile(r".*(_sync|syncthreads|clock|activemask|cluster|Cluster|__pm|barrier).*")

HELPERS = """
template <class T> __device__ T as(const unsigned long long* x, int row) { return (T)x[row * 256 + threadIdx.x]; }
template <> __device__ double as(const unsigned long long* x, int row) { return __longlong_as_double(x[(row + 4) * 256 + threadIdx.x]); }
template <> __device__ float as(const unsigned long long* x, int row) { return __uint_as_float(x[(row + 8) * 256 + threadIdx.x]); }
template <class T> __device__ unsigned long long bits(T value) { return value; }
__device__ unsigned long long bits(float value) { return value != value ? 1 : __float_as_uint(value); }
__device__ unsigned long long bits(double value) { return value != value ? 1 : __double_as_longlong(value); }
"""


def operands():
    """Four rows each of integers, doubles and floats. Lanes at the ends of their range are common."""
    generator = np.random.default_rng(0)
    edges = generator.choice(np.array([0, 1, 0x7F, 0x80, 0x81, 0xFF], np.uint8), (4, THREADS, 8))
    integers = np.where(
        generator.random(edges.shape) < 0.5, edges, generator.integers(256, size=edges.shape, dtype=np.uint8)
    )
    integers = integers.view(np.uint64)[..., 0]
    integers[:, ::4] %= 40
    reals = generator.standard_normal((4, THREADS)) * 10.0 ** generator.integers(-2, 3, (4, THREADS))
    reals[:, :64] = generator.choice([0.0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e-40, 3e38], (4, 64))
    return np.concatenate([integers, reals.view(np.uint64), reals.astype(np.float32).view(np.uint32).astype(np.uint64)])


def arithmetic(wanted):
    return [
        function
        for function in declared_functions(ARCH)
        if function.parameters
        and all(NUMBER.fullmatch(spelling) for spelling in (function.result, *function.parameters))
        and not IMPURE.fullmatch(function.name)
        # The order of a Bessel function is a count of iterations.
        and not re.fullmatch("[jy]nf?", function.name)
        and wanted(function)
    ]


def build_both(bench, functions, flags):
    source, contract = HELPERS, ""
    for first in range(0, len(functions), PER_KERNEL):
        source += f'extern "C" __global__ void k{first}(const unsigned long long* x, unsigned long long* y) {{\n'
        for row, function in enumerate(functions[first : first + PER_KERNEL]):
            arguments = ", ".join(
                f"as<{spelling.removeprefix('const ')}>(x, {at})" for at, spelling in enumerate(function.parameters)
            )
            source += f"  y[{row} * 256 + threadIdx.x] = bits({function.name}({arguments}));\n"
        source += "}\n"
        contract += f"kernel k{first}(x: read u64[12, 256], y: mut u64[{PER_KERNEL}, 256])\n  block 256\n  grid 1\n"
        contract += "".join(
            f'  trust {each} "not what is tested"\n' for each in ("bounds", "races", "barriers", "access")
        )
    bench.write("all.cu", source)
    bench.contract(contract)
    bench.shell(f"nvcc -arch={ARCH} -ptx -w {flags} all.cu")
    bench.ferrule(f"link all.ptx app.contract --arch {ARCH} -o nvcc.fer")
    bench.ferrule(f"link all.cu app.contract --arch {ARCH} {flags} -o ours.fer")
    assert bench.bodies("ours.fer")["k0"]["language"] == "CUDA C++"


def differences(bench, functions):
    found = {}
    for first in range(0, len(functions), PER_KERNEL):
        results = []
        for module in ("nvcc.fer", "ours.fer"):
            command = bench.command(f"k{first}", {"x": operands(), "y": np.zeros((PER_KERNEL, THREADS), np.uint64)})
            bench.ferrule(f"{command.replace('app.fer', module)} --save y=result.npy")
            results.append(np.load(bench.folder / "result.npy"))
        for function, theirs, ours in zip(functions[first : first + PER_KERNEL], *results, strict=False):
            # libdevice leaves it to the compiler which of their products are fused.
            last_bits = 4 if function.name in ("y0", "y1") else 0
            if len(wrong := np.flatnonzero(np.maximum(theirs, ours) - np.minimum(theirs, ours) > last_bits)):
                found[f"{function.name}{function.parameters}"] = (
                    len(wrong),
                    int(wrong[0]),
                    hex(theirs[wrong[0]]),
                    hex(ours[wrong[0]]),
                )
    return found


@pytest.mark.parametrize("flags", ["", "--use_fast_math", "-ftz=true -prec-div=false -prec-sqrt=false"])
def test_arithmetic_gives_the_bits_that_nvcc_gives(bench, flags):
    functions = arithmetic(lambda function: not flags or "float" in (function.result, *function.parameters))
    assert len(functions) > 150
    build_both(bench, functions, flags)
    assert differences(bench, functions) == {}


def test_every_function_links_and_each_atomic_keeps_its_type_and_scope(bench):
    # Those two go through nvcc.
    functions = [
        each for each in declared_functions("sm_90") if not re.search("GridConstant|aligned_device", each.name)
    ]
    assert len(functions) > 1000
    bench.write("all.cu", "".join(calling_kernel(each, f"k{each.name}_{at}") for at, each in enumerate(functions)))
    bench.shell("nvcc -arch=sm_90 -ptx -w all.cu")
    bench.link("all.cu --arch sm_90")
    assert {body["language"] for body in bench.bodies().values()} == {"CUDA C++", "libdevice"}

    def atomics(ptx):
        # A sum is the same signed or not, and the rest is what an atom has by default.
        def parts(opcode):
            return set(opcode.replace("add.s", "add.u").split(".")) - {"global", "relaxed", "gpu"}

        kernels = re.findall(r"\.entry (katomic\w+)\((.*?)\n\s*ret;", ptx, re.DOTALL)
        return {
            name: [parts(opcode) for opcode in re.findall(r"\b(?:atom|fence|membar)\.[\w.]+", body)]
            for name, body in kernels
        }

    theirs = atomics((bench.folder / "all.ptx").read_text())
    assert len(theirs) > 100
    assert atomics(bench.ferrule("inspect app.fer --ptx").stdout) == theirs
