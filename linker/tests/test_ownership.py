"""Each fault beside its legal twin. «legal¦faulty» marks where the two differ."""

import re

import pytest

from workbench import NUMBA, TRITON

# These kernels are careless of their indices. With the grid left open, the prover refuses none of them.
KERNEL = "kernel k(x: read f32[n], y: mut f32[n], n: i32)\n  block 128\n"


def kernel(body, before=""):
    return f"""{before}
extern "C" __global__ void k(float* x, float* y, int n) {{
  int t = threadIdx.x, i = blockIdx.x * 128 + t;
  {body}
}}"""


def case(name, message, body, callee="", contract="", before="", heading=KERNEL, forms=("cu", "ptx")):
    """The kernel `k` runs `body`. It may call the functions in `callee`, which is a file of its own."""
    imports = "".join(f'extern "C" __device__ {line[: line.index("{")]};\n' for line in callee.splitlines())
    exports = "".join(f'extern "C" __device__ {line}\n' for line in callee.splitlines())
    files = (kernel(body, before + "\n" + imports), before + "\n" + exports if callee else "", heading + contract)
    return [pytest.param(files, form, message, id=f"{name}-{form}") for form in forms]


WRITES_X = "'k' writes through 'x', which it may only read"
MIRROR = "float mirror(float v) { __shared__ float s[128]; s[threadIdx.x] = v; __syncthreads(); return s[127 - threadIdx.x]; }"
COPY = "void copy(float* to, const float* from, int n) { for (int j = 0; j < n; ++j) to[j] = from[j]; }"
COPY_CONTRACT = "device copy(to: write f32[n], from: read f32[n], n: i32)\n"
SUM4 = "float sum4(const float* p) { float4 v = *(const float4*)p; return v.x + v.w; }"
SUM4_CONTRACT = "device sum4(p: read f32[4] align 16) -> f32"

CASES = [
    # Access, however the address is made
    *case("select", WRITES_X, "(n > 5 ? «y + 1¦x» : y)[i] = 1;"),
    *case(
        "loop",
        WRITES_X,
        "float *a = y, *b = «y + 1¦x»; for (int j = 0; j < n; ++j) { a[j] = j; float* c = a; a = b; b = c; }",
    ),
    *case("integers", WRITES_X, "*(float*)(((size_t)«y¦x» + 4 * i + 15) & ~(size_t)15) = 1;"),
    *case("difference", WRITES_X, "for (float* p = «x¦y»; p < «x¦y» + n; p += 3) «y[p - x]¦x[p - y]» = *p;"),
    *case("table", WRITES_X, "float* table[3] = {y, y + 1, «y + 2¦x»}; table[n % 3][i] = 1;"),
    *case(
        "inline-ptx",
        WRITES_X,
        'asm volatile("st.global.cg.f32 [%0 + 4], %1;" :: "l"(__cvta_generic_to_global(«y¦x»)), "f"(1.f));',
    ),
    *case("shared-memory", WRITES_X, "__shared__ float* p; if (t == 0) p = «y¦x»; __syncthreads(); p[i] = 1;"),
    *case("memcpy", WRITES_X, "memcpy(«y, x¦x, y», 4 * n);"),
    *case(
        "helper",
        WRITES_X,
        "Span s{x, y}; s.clear(i);",
        before="struct Span { float *in, *out; __device__ __noinline__ void clear(int i) { «out¦in»[i] = in[0]; } };",
    ),
    *case("atomic-on-read", "'k' atomically updates 'x'", "atomicAdd(«y¦x», 1);"),
    *case(
        "load-from-write",
        "'k' reads through 'y', which it may only write",
        "y[i] «=¦+=» x[i];",
        heading=KERNEL.replace("mut", "write"),
    ),
    *case(
        "plain-on-atomic",
        "which it may access only with atomics",
        "«atomicAdd(y, 1)¦y[0] = 1»;",
        heading=KERNEL.replace("mut", "atomic"),
    ),
    *case(
        "callee-breaks-its-contract",
        "'take' writes through 'p', which it may only read",
        "y[i] = take(x + i);",
        "float take(float* p) { float v = *p; «¦*p = 0;» return v; }",
        "device take(p: read f32[1]) -> f32",
    ),
    # Lending
    *case(
        "declared-rights",
        "'get' writes through 'p', but 'k' passes it 'x'",
        "y[i] = get(«y¦x» + i);",
        "float get(float* p) { return *p; }",
        "device get(p: mut f32[1]) -> f32",
    ),
    *case(
        "inferred-rights",
        "but 'k' passes it 'x', which it may only read",
        "outer(«y¦x» + i);",
        "void inner(float* p) { *p = 0; }\nvoid outer(float* p) { inner(p + 1); }",
    ),
    *case(
        "pointer-in-a-struct",
        WRITES_X,
        "clear(View{«y¦x», i});",
        "void clear(View v) { v.data[v.at] = 0; }",
        before="struct View { float* data; int at; };",
    ),
    *case(
        "returned-pointer",
        WRITES_X,
        "*at(«y¦x», i) = 0;",
        "float* at(float* p, int i) { p[0] != 1 ? 0 : ++i; return p + i; }",
    ),
    *case(
        "same-array",
        "needs 'to' and 'from' not to overlap, but 'k' passes 'y' for both",
        "copy(y + i, «x¦y» + i, n);",
        COPY,
        COPY_CONTRACT,
    ),
    *case(
        "overlapping-parts",
        "passes overlapping parts of 'y' for both",
        "copy(y + 8 * i, y + 8 * i + «4¦3», 4);",
        COPY,
        COPY_CONTRACT,
    ),
    *case(
        "inplace",
        "not to overlap",
        "copy(y + 4 * i, y + 4 * i + «0¦1», 4);",
        COPY,
        COPY_CONTRACT + "  inplace to, from",
    ),
    *case(
        "restrict",
        "needs 'a' and 'b' not to overlap",
        "add(y + i, «x¦y» + i);",
        "void add(float* __restrict__ a, const float* __restrict__ b) { *a += *b; }",
        forms=["cu", "bc"],
    ),
    *case(
        "short-local",
        "'copy' needs 20 bytes through 'to'",
        "float w[4]; copy(w, x, «4¦5»); y[i] = w[3];",
        COPY,
        COPY_CONTRACT,
    ),
    *case(
        "short-shared",
        "from byte 240, which has 16",
        "__shared__ float s[64]; copy(y, s + 60, «4¦8»);",
        COPY,
        COPY_CONTRACT,
    ),
    *case(
        "short-inferred",
        "'ninth' needs 36 bytes through",
        "float w[«9¦8»] = {x[i]}; y[i] = ninth(w);",
        "float ninth(const float* p) { return p[8]; }",
    ),
    *case(
        "null", "'copy' needs an array as 'from', but 'k' passes null", "copy(y, «x¦nullptr», 1);", COPY, COPY_CONTRACT
    ),
    *case(
        "requires",
        "'copy' requires n % 2 == 0, but 'k' calls it with n = 3",
        "copy(y, x, «2¦3»);",
        COPY,
        COPY_CONTRACT + "  requires n % 2 == 0",
    ),
    *case(
        "misaligned",
        "passes it 'x' plus 8 bytes",
        "y[i] = sum4(x + 4 * (size_t)i + «4¦2»);",
        SUM4,
        SUM4_CONTRACT,
        heading=KERNEL.replace("[n], y", "[n] align 16, y"),
    ),
    *case(
        "alignment-not-promised",
        "'x', which is aligned only to 4",
        "y[i] = «(size_t)x % 16 != 0 ? 0 : ¦»sum4(x);",
        SUM4,
        SUM4_CONTRACT,
    ),
    *case(
        "past-its-extent",
        "'second' reads at byte 4 of 'p', which has 4 bytes",
        "y[i] = second(x);",
        "float second(const float* p) { return p[1]; }",
        "device second(p: read f32[«2¦1»]) -> f32",
    ),
    # Escape
    *case(
        "escape",
        "'peek' stores 'p' in 'last', where it outlives the call",
        "y[i] = peek(x);",
        "float peek(const float* p) { «¦last = (size_t)(p + 1);» return *p; }",
        "device peek(p: read f32[2]) -> f32",
        before="inline __device__ volatile size_t last;",
    ),
    *case(
        "escape-in-a-callee",
        "'k' stores 'x' in 'kept'",
        "float* local; put(«&local¦&kept», x); y[i] = *local;",
        "void put(float** to, float* p) { *to = p; }",
        before="inline __device__ float* kept;",
    ),
    # Collectives
    *case(
        "split-call",
        "all threads of a block must reach 'mirror' together, but in 'k' thread 0 does and thread 100 does not",
        "float v = 1; if («blockIdx.x¦t» < 100) v = mirror(v); y[i] = v;",
        MIRROR,
    ),
    *case(
        "split-barrier",
        "must reach a barrier together",
        "y[i] = 1; if (t < «128¦64») __syncthreads(); y[i + 1] = x[0];",
    ),
    *case(
        "split-warp",
        "all threads of a warp must reach 'spread' together",
        "float v = x[i]; if (t < «32¦16») v = spread(v); y[i] = v;",
        "float spread(float v) { return __shfl_sync(~0u, v, 0); }",
    ),
    *case(
        "block-size",
        "'twice' needs a block of 256 threads, but 'k' runs in blocks of 128",
        "y[i] = twice(1);",
        MIRROR + "\nfloat twice(float v) { return mirror(mirror(v)); }",
        "device mirror(v: f32) -> f32\n  collective block «128¦256»",
        forms=["cu"],
    ),
    *case(
        "warp-with-a-barrier",
        "'mirror' is declared 'collective warp', but a barrier in it needs the whole block",
        "y[i] = mirror(1);",
        MIRROR,
        "device mirror(v: f32) -> f32\n  collective «block¦warp»",
    ),
    # What shows only in the caller, or once a loop is unrolled
    *case(
        "exit-in-callee",
        "must reach 'mirror' together",
        "leave(«n¦t» % 2); y[i] = mirror(1);",
        'void leave(int c) { if (c) asm volatile("exit;"); }\n' + MIRROR,
    ),
    *case("global-index", "must reach 'mirror' together", "if («blockIdx.x¦i» % 2) y[i] = mirror(1);", MIRROR),
    *case(
        "shuffle-loop",
        "must reach 'total' together",
        "if (t < «32¦16») y[i] = total(1);",
        "float total(float v) { for (int o = 16; o; o /= 2) v += __shfl_xor_sync(~0u, v, o); return v; }",
    ),
    *case(
        "loop-extent",
        "'sum8' needs 32 bytes",
        "float a[«8¦4»] = {x[0]}; y[i] = sum8(a);",
        "float sum8(const float* p) { float s = 0; for (int k = 0; k < 8; ++k) s += p[k]; return s; }",
    ),
    *case(
        "constant-flag",
        "but 'k' passes it 'x'",
        "y[i] = peek(x, «0¦1»);",
        "float peek(float* p, int clear) { float v = *p; if (clear) *p = 0; return v; }",
    ),
    *case(
        "rows-of-a-thread",
        "not to overlap",
        "__shared__ float s[128][8]; copy(s[threadIdx.x], s[threadIdx.x] + «4¦2», 4); y[i] = s[n][0];",
        COPY,
        COPY_CONTRACT,
    ),
    *case(
        "required-alignment",
        "aligned to 16 bytes",
        "y[i] = sum4(x);",
        SUM4,
        "  requires aligned(x, «16¦8»)\n" + SUM4_CONTRACT,
    ),
    *case(
        "table-then-field",
        WRITES_X,
        "Args a{{x, x + 1}, «y¦x»}; a.out[i] = a.in[n][i];",
        before="struct Args { float* in[2]; float* out; };",
        forms=("cu",),
    ),
]


def twin(text, faulty):
    return re.sub("«(.*?)¦(.*?)»", r"\2" if faulty else r"\1", text)


@pytest.mark.parametrize(("files", "form", "message"), CASES)
def test_a_fault_is_refused_and_its_twin_links(bench, files, form, message):
    compiled = {}
    for faulty in (False, True):
        caller, callee, contract = (twin(text, faulty) for text in files)
        for text in filter(None, (caller, callee)):
            if text not in compiled:
                compiled[text] = bench.source(f"part{len(compiled)}", text, form)
        inputs = [compiled[text] for text in (caller, callee) if text]
        errors = bench.link(*inputs, bench.contract(contract), status=int(faulty))
    assert message in errors


def test_an_error_names_both_sides_with_their_languages_and_lines(bench):
    caller = bench.source("caller", kernel("halve(x + i);", 'extern "C" __device__ void halve(float* p);'))
    callee = bench.source("callee", 'extern "C" __device__ void halve(float* p) { *p /= 2; }', "ptx")
    assert bench.refuse(caller, callee, bench.contract("device halve(p: mut f32[1])\n" + KERNEL)).splitlines() == [
        "error: 'halve' writes through 'p', but 'k' passes it 'x', which it may only read",
        "  caller.cu:4:3: the call, in CUDA C++",
        "  app.contract:2:10: 'x' is declared read",
        "  app.contract:1:14: 'p' is declared mut; defined in callee.ptx",
    ]


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_const_in_a_declaration_binds_the_definition(bench, form):
    caller = bench.source("caller", kernel("y[i] = take(y + i);", 'extern "C" __device__ float take(const float* p);'))
    callee = bench.source("callee", 'extern "C" __device__ float take(float* p) { return ++*p; }', form)
    assert re.search(r"'take' writes through '\w+', but caller.cu declares it const", bench.refuse(caller, callee))


def test_python_is_held_to_its_contracts_and_one_link_reports_all(bench):
    kernels = """
        peek = ferrule.declare("device peek(p: read f32[1]) -> f32")

        @triton.jit
        def k(x, y, n):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(x + i, peek(y + i), mask=i < n)

        @cuda.jit(device=True)
        def first(p):
            return p[0]
        """
    callee = bench.write("peek.ll", "define float @peek(ptr %p) { store float 0.0, ptr %p\nret float 0.0 }")
    contracts = KERNEL + "device peek(p: mut f32[1]) -> f32\ndevice first(p: write f32[1]) -> f32"
    errors = bench.refuse(bench.write("kernels.py", kernels, TRITON + NUMBA), callee, bench.contract(contracts))
    assert "'k' writes through 'x', which it may only read\n  kernels.py:13:20: the store, in Triton" in errors
    assert "'first' reads through 'p', which it may only write\n  kernels.py:17:1: the load, in Numba" in errors
    assert "'peek' writes through 'p', but kernels.py declares it read" in errors


@pytest.mark.parametrize(
    ("callee", "arguments", "message"),
    [
        ("ptr noalias %a, ptr %b", "ptr %pair, ptr %pair", "needs 'a' and 'b' not to overlap"),
        (
            "ptr readonly %a, ptr %b",
            "ptr %pair, ptr %pair",
            "'f' writes through 'a', but its bitcode marks it readonly",
        ),
        ("ptr %a, ptr dereferenceable(12) %b", "ptr %pair, ptr %pair", "'f' needs 12 bytes through 'b'"),
    ],
)
def test_bitcode_attributes_are_the_producers_contract(bench, callee, arguments, message):
    bench.write("callee.ll", f"define void @f({callee}) {{ %v = load i32, ptr %b\nstore i32 %v, ptr %a\nret void }}")
    bench.write(
        "caller.ll",
        f"declare void @f(ptr, ptr)\ndefine ptx_kernel void @k() {{ %pair = alloca i64\ncall void @f({arguments})\nret void }}",
    )
    assert message in bench.refuse("caller.ll callee.ll")


def test_a_trust_clause_turns_a_violation_into_a_reason(bench):
    bench.link(
        bench.source("k", kernel("x[i] = 0;")),
        bench.contract(KERNEL + '  trust access "it only writes what was there"'),
    )
    assert (
        "app.contract:3:3: 'k' access trusted: it only writes what was there" in bench.ferrule("inspect app.fer").stdout
    )
    assert "--strict refuses 'k', which is trusted for access" in bench.refuse("k.cu app.contract --strict --no-guard")


@pytest.mark.parametrize(("arguments", "message"), [("a, a", "not to overlap"), ("a, b + 1", "aligned to 16 bytes")])
def test_a_wrapper_without_a_contract_does_not_hide_a_fault(bench, arguments, message):
    declare = 'extern "C" __device__ void {}(float* to, const float* from)'.format
    caller = kernel(
        f"alignas(16) float a[4] = {{x[0]}}, b[8] = {{}}; wrap({arguments}); y[i] = a[3];", declare("wrap") + ";"
    )
    sources = [
        bench.source("k", caller),
        bench.source("wrap", f"{declare('turn')}; {declare('wrap')} {{ turn(to, from); }}"),
        bench.source("turn", declare("turn") + "{ *to = from[3]; }"),
    ]
    assert message in bench.refuse(
        *sources, bench.contract(KERNEL + "device turn(to: write f32[4], from: read f32[4] align 16)")
    )
