"""CUDA C++ with barriers, shared memory and loops: generated, or mutated from the correct twins."""

import re
from random import Random

import numpy as np

from twins import TRUSTED, TWINS

from .commands import link_what_links, proved_kernels, run_checked

KERNELS = 14
DTYPES = {"f32": np.float32, "i32": np.int32, "u32": np.uint32, "u8": np.uint8}
HEADING = "kernel k(x: read i32[n], y: mut i32[n, w], n: i32, w: i32)\n  block 64\n  grid ceil_div(n, 64)\n  requires n <= 9999 && w <= 999 && w > 0\n"


def generate(random):
    def pick(usual, *others):
        return usual if random.random() < 0.85 else random.choice(others)

    def statement(depth):
        own = (
            f"y[{pick('i', 't', 'i / 2', 'i + 1', 'n - 1 - i', 'i ^ 1')} * w + {pick('0', 'w - 1', 'w', 't % w', 'j')}]"
        )
        other = random.choice(
            ["63 - t", "(t + j) % 64", "t ^ 5", "t / 2", "t & 33", "v & 63", pick("t", "t + 1", "2 * t")]
        )
        inside = pick("i < n", "i <= n", "i < n - 1", "t < n", "i < n && v % 2")
        barrier = pick("__syncthreads();", "", "__syncwarp();", "if (t < 40) __syncthreads();")
        simple = [
            f"if ({inside}) {own} += v;",
            f"if ({inside}) v += x[{pick('i', 'i - 1', 'i / 3', 'n - i', '(i + j) % n', '(unsigned)v % n')}];",
            f"v += s[{other}]; {barrier} s[{pick('t', 't / 2', '63 - t')}] = v; {pick('__syncthreads();', '', '__syncwarp();')}",
            f"atomicAdd(s + ({other}), 1); {barrier}",
            f"if ({inside}) for (int c = 0; c {pick('<', '<=')} w; c += {pick('1', '3')}) y[i * w + c] ^= v + c;",
        ]
        if depth == 2 or random.random() < 0.7:
            return random.choice(simple)
        loop = random.choice(
            [
                "j = 0; j < w; ++j",
                "j = 32; j > 0; j /= 2",
                "j = w; j != 0; --j",
                pick("j = 0; j < 3; ++j", "j = t; j < w; j += 64"),
            ]
        )
        return f"for (int {loop}) {{ {statement(depth + 1)} {statement(depth + 1)} }}"

    body = "\n".join(statement(0) for _ in range(random.randint(1, 3)))
    start = "__shared__ int s[64]; int t = threadIdx.x, i = blockIdx.x * 64 + t, v = i * 7, j = 0; s[t] = v + 1; __syncthreads();"
    return (
        f'extern "C" __global__ void k(const int* x, int* y, int n, int w) {{\n{start}\n{body}\nif (i < n) y[i * w] += v;\n}}\n',
        HEADING,
    )


MUTATIONS = [
    (r" < ", [" <= "]),
    (r" >= ", [" > "]),
    (r" \+ (?=\w+[\];])", [" - ", " * "]),
    (r"__syncthreads\(\);", ["", "__syncwarp();"]),
    (r"(?<=[+*%-] )\d+\b", ["1", "2", "31", "64", "255"]),
    (r"(?<=[^*] )rows\b(?![,)] )|(?<=\* )cols\b", ["rows", "cols"]),
    (r"threadIdx\.[xy]", ["threadIdx.x", "threadIdx.y", "(threadIdx.x / 2)"]),
]
PLAIN = [
    twins for twins in TWINS.values() if twins.text.startswith('extern "C" __global__') and "while" not in twins.text
]


def mutate(random):
    twins = random.choice(PLAIN)
    source, contract = re.sub(r"@\{(.*?)@.*?\}", r"\1", twins.text).split("\n---\n")
    places = [(found, texts) for pattern, texts in MUTATIONS for found in re.finditer(pattern, source)]
    found, texts = random.choice(places) if places else (re.search("$", source), [""])
    text = random.choice(
        [text for text in texts if text not in ("rows", "cols") or f"int {text}" in source] or [found[0]]
    )
    return source[: found.start()] + text + source[found.end() :] + "\n", contract.rstrip() + "\n"


def run_with_sizes(bench, name, body, sizes, seed):
    """Its errors, or None if the contract does not admit these sizes."""
    generator, arguments = np.random.default_rng(seed), {}
    scope = {"ceil_div": lambda a, b: -(-a // b)} | sizes
    for parameter in body["parameters"]:
        if "extents" in parameter:
            shape = [max(eval(extent.replace("/", "//"), scope), 0) for extent in parameter["extents"]]
            arguments[parameter["name"]] = generator.integers(0, 1000, shape).astype(DTYPES[parameter["type"]])
        elif parameter["name"] in sizes and parameter["name"] != "ld":
            arguments[parameter["name"]] = sizes[parameter["name"]]
    errors, _ = run_checked(bench, name, arguments)
    return None if errors.startswith("error: cannot launch") else errors


def check(bench, seed):
    random = Random(seed)
    kernels = {f"k{number}": (generate if number % 2 else mutate)(random) for number in range(KERNELS)}

    def write(names, clauses=""):
        # Two kernels may declare dynamic shared memory under one name, with different types.
        source = "".join(
            f"#define s s_{name}\n{kernels[name][0].replace(' k(', f' {name}(')}#undef s\n" for name in names
        )
        contract = "".join(kernels[name][1].replace(" k(", f" {name}(") + clauses for name in names)
        return bench.write("k.cu", source), bench.contract(contract)

    refused = link_what_links(bench, kernels, write)
    ran = set()
    for name, body in proved_kernels(bench).items():
        for _ in range(4):
            names = sorted(set(re.findall(r"\b[a-z]+\b", kernels[name][1].splitlines()[0])))
            sizes = {size: random.choice([1, 2, 3, 17, 64, 65, 128, 130]) for size in names}
            if "d" in sizes:
                sizes["d"] %= 4
            # Three loops over w in each other would take many minutes.
            if "w" in sizes and kernels[name][0].count("for (") > 2:
                sizes["w"] = min(sizes["w"], 17)
            said = run_with_sizes(bench, name, body, sizes, seed)
            assert not said or "which nothing had written" in said, f"{kernels[name][0]}\n{sizes}\n{said}"
            if said is not None:
                ran.add(name)

    # A race may spoil only values that cancel out, and the optimiser may drop a store past a variable. These must show.
    certain = {
        name: text for name, text in refused.items() if text.startswith(" writes index") and f"'{name}' has" in text
    }
    assert not certain or not link_what_links(bench, certain, lambda names: write(names, TRUSTED))
    for name, text in certain.items():
        sizes = {size: int(value) for size, value in re.findall(r"(\w+) = (\d+)", text.splitlines()[-1])}
        assert run_with_sizes(bench, name, bench.bodies()[name], sizes, seed), f"{kernels[name][0]}\n{text}"
    return len(ran)
