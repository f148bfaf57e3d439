"""PTX that goes to ptxas as it came must mean there what the lifter takes it to mean."""

import re
import struct
from random import Random

import numpy as np
import pytest

INFIXES = ["||", "&&", "|", "^", "&", "==", "!=", "<", ">", "<=", ">=", "<<", ">>", "+", "-", "*", "/", "%"]
LITERALS = ["0", "1", "2U", "7", "017", "0b101", "62", "63U", "64", "0x7fffffffffffffff", "0x8000000000000000"]
LITERALS += ["0xffffffffffffffff", "4294967296", "WARP_SZ"]


def expression(random, depth):
    dice = random.random()
    if depth == 0:
        return random.choice(LITERALS)
    first, second, third = (expression(random, random.randrange(depth)) for _ in range(3))
    if dice < 0.25:
        return f"{random.choice(['-', '~', '!', '+', '(.s64)', '(.u64)'])} ({first})"
    if dice < 0.35:
        return f"({first} ? {second} : {third})"
    infix = random.choice(INFIXES)
    if infix in "/%":
        return f"({first} {infix} (({second}) & 6 | 1) )" if dice < 0.7 else f"({first} {infix} -3)"
    # Without brackets the precedence is tested too.
    return f"{first} {infix} {second}" if dice < 0.6 else f"(({first}) {infix} ({second}))"


def test_constant_expressions_have_the_value_and_the_type_that_ptxas_gives_them(bench):
    random = Random(0)
    texts = [expression(random, 3) for _ in range(1500)]
    # The second form shows whether the first is signed.
    texts += [f"(({text}) - ({text}) - 1) >> 1" for text in texts]
    mark = 0x1234_5678_9ABC_DEF0
    bench.ptx("data.ptx", f".visible .global .u64 values[] = {{{mark}, {', '.join(texts)}}};")
    bench.shell("ptxas -arch=sm_80 -c data.ptx -o data.cubin")
    cubin = (bench.folder / "data.cubin").read_bytes()
    expected = struct.unpack_from(f"<{len(texts)}Q", cubin, cubin.index(struct.pack("<Q", mark)) + 8)

    source = f"""
        .global .u64 values[] = {{{", ".join(texts)}}};
        .visible .entry copy(.param .u64 y) {{
          .reg .b64 %from, %to, %value; .reg .b32 %i;
          mov.u32 %i, %ctaid.x; mov.u64 %from, values; ld.param.u64 %to, [y];
          mad.wide.u32 %from, %i, 8, %from; mad.wide.u32 %to, %i, 8, %to;
          ld.global.u64 %value, [%from]; st.global.u64 [%to], %value;
        }}"""
    bench.link(
        bench.ptx("copy.ptx", source),
        bench.contract(f"kernel copy(y: write u64[{len(texts)}])\n  block 1\n  grid {len(texts)}"),
        "--arch sm_80",
    )
    # The CPU device runs the lifted form.
    bench.ferrule("run app.fer copy --device cpu --save y=result.npy")
    found = np.load(bench.folder / "result.npy").tolist()
    assert [
        (text, ours, theirs) for text, ours, theirs in zip(texts, found, expected, strict=True) if ours != theirs
    ] == []


def kernel(body, parameter=".param .u64 y", directives=""):
    return f"""
        // as it came
        .visible .entry k({parameter}, .param .u32 n) {directives} {{
          .reg .b64 %y; .reg .b32 %n, %r<4>; .reg .b16 %h; .reg .pred %p;
          ld.param.u64 %y, [y]; ld.param.u32 %n, [n];
          {body}
        }}"""


CONTRACT = "kernel k(y: mut i32[4], n: u32)\n  block 1\n  grid 1\n"
MARK = "mad.wide.u32 %y, %r1, 4, %y; st.u32 [%y], 1;"
TEST_AND_MARK = f"setp.ge.u32 %p, %r1, 4; @%p ret; {MARK}"
TABLE = "table: .branchtargets one, two; brx.idx %r1, table; one: st.u32 [%y], 1; two:"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"setp.lt.u32 %p, %n, 4; @%p mov.u32 %r1, %n; {MARK}", "it is not known whether"),
        (f"addc.u32 %r1, 3, 0; {MARK}", "it is not known whether"),
        (f"mov.u32 %r1, 0; mov.u32 %r01, 4; {MARK}", "writes at byte 16"),
        (f"and.b32 %r1, %n, 2; {TABLE}", "tells the optimiser"),
        ("mov.b64 {%r1, %r1}, 4;", "writes two results to '%r1'"),
        ("st.v2.u32 [%y], {1, _};", "the sink"),
        ("ld.shared.u32 %r1, [%y]; st.u32 [%y], %r1;", "state space"),
        ("/*\n// ferrule: # */\nret; /* */ st.u32 [%y + 16], 1;", "writes at byte 16"),
    ],
)
def test_what_ptxas_reads_otherwise_is_not_proved(bench, body, words):
    assert words in bench.refuse(
        bench.ptx("k.ptx", kernel(body)), bench.contract(CONTRACT), "--strict --no-guard --arch sm_80"
    )


def test_a_grid_of_clusters_is_refused(bench):
    source = bench.ptx("k.ptx", kernel("", directives=".reqntid 1 .reqnctapercluster 2 .blocksareclusters"))
    assert "'.blocksareclusters' cannot be linked" in bench.refuse(source)


@pytest.mark.parametrize(
    ("source", "goes_as_it_came", "absent"),
    [
        (kernel(f"and.b32 %r1, %n, 1; {TABLE}"), True, "trap"),
        (kernel("mov.u32 %r1, %n; add.u32 %r2, %r3, 1;" + TEST_AND_MARK), True, "pmevent"),
        (kernel(TEST_AND_MARK), False, "%r1,"),
        (kernel(f"mov.u32 %r1, %n; setp.ge.u32 %p, %n, 4; @%p bra.uni end; {MARK} end:"), False, "%p bra.uni"),
        (kernel(f'.pragma "used_bytes_mask 1"; ld.u32 %r1, [%y]; {TEST_AND_MARK}'), False, "used_bytes"),
        (kernel("st.u32 [%y], 1; st.u32 [%y + 4], 2;", ".param .u64 .ptr .align 16 y"), False, ".align 16"),
        (kernel("ld.global.nc.L2::64B.u32 %r1, [%y]; st.u32 [%y], %r1;"), False, ".nc"),
        (kernel(".local .u32 z; st.local.u32 [z], 0; cvta.local.u64 %y, z; red.add.u32 [%y], 1;"), False, "as it came"),
    ],
)
def test_ptx_is_compiled_from_its_lifted_form_where_ptxas_would_take_liberties(bench, source, goes_as_it_came, absent):
    bench.link(bench.ptx("k.ptx", source), bench.contract(CONTRACT), "--strict --no-guard --arch sm_80")
    ptx = bench.final_ptx()
    assert ("as it came" in ptx) == goes_as_it_came
    assert absent not in ptx.replace("%r1, [", "")


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("k.ptx", kernel(f"mov.u32 %r1, %n; setp.ge.u32 %p, %n, 4; wait: @%p bra wait; {MARK}")),
        (
            "k.ptx",
            kernel(
                "mov.u32 %r1, %n; mov.u32 %r2, 1; setp.ge.u32 %p, %n, 4; wait: mad.lo.u32 %r2, %r2, %r2, 3; @%p bra wait;"
                f"mul24.lo.u32 %r2, %r2, 0; st.u32 [%y], %r2; {MARK}"
            ),
        ),
        (
            "k.cu",
            'extern "C" __global__ void k(int* y, unsigned n) { volatile int own; while (n >= 4) own = 1; y[n] = 1; }',
        ),
        (
            "k.cu",
            'extern "C" __global__ void k(int* y, unsigned n) { for (unsigned i = n; i != 0; i += 2); y[n & 1 ? 9 : 0] = 1; }',
        ),
    ],
)
def test_a_loop_that_may_not_end_stays_in_the_machine_code(bench, file, source):
    write = bench.ptx if file.endswith("ptx") else bench.write
    bench.link(write(file, source), bench.contract(CONTRACT), "--strict --no-guard --arch sm_80")
    assert re.search(r"pmevent 0;[^$]*\bbra", bench.final_ptx())
