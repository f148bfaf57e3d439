"""What an input promises the optimiser is dropped, proved or refused, so the code that runs is the code that was proved."""

import re

import numpy as np
import pytest

from workbench import ARCH

IR = 'target triple = "nvptx64-nvidia-cuda"\n'


def one_thread(heading):
    return f"kernel {heading}\n  block 1\n  grid 1\n"


def test_an_operation_has_a_value_for_all_operands_and_removes_no_test(bench):
    source = """
        extern "C" __global__ void k(const bool* truths, int* y, int lowest, int zero, int far, int* __attribute__((nonnull)) none) {
          y[0] = lowest / zero * 0 + (zero != 0);
          y[1] = lowest / (zero - 1);
          y[2] = lowest % (zero - 1);
          y[3] = (1u << far) + (~0u >> far);
          y[4] = lowest >> far;
          y[5] = truths[0] + 2 * truths[1];
          y[6] = none != nullptr;
          asm("mov.s32 %0, %1;" : "=r"(y[7]) : "n"(true));
          int unwritten[4];
          if (zero) unwritten[far & 3] = 9;
          const int index = unwritten[1];
          if (0 <= index && index < 2) y[8 + index] = 0;
        }"""
    heading = "k(truths: read bool[2], y: write i32[10], lowest: i32, zero: i32, far: i32, none: read i32[1] optional)"
    bench.link(bench.write("k.cu", source), bench.contract(one_thread(heading)), "--no-guard")
    assert [name for name, verdict in bench.verdicts()["k"].items() if verdict != "proved"] == ["initialisation"]
    truths = np.array([2, 0], np.uint8).view(bool)
    assert bench.run("k", truths=truths, lowest=-(2**31), zero=0, far=32)[:8].tolist() == [
        0,
        -(2**31),
        0,
        0,
        -1,
        1,
        0,
        1,
    ]


UNPROVED = {
    "assumed": ("__builtin_assume(n < 4); y[0] = 1;", "tells the optimiser"),
    "unwritten": ("int i; set_if(n == 0, &i); y[i] = 1;", "not known whether"),
    "stale": ("for (int turn = 0; turn < 2; ++turn) y[second_time(turn)] = 1;", "not known whether"),
    "dangling": ("y[*own_address()] = 1;", "outlives its function"),
    "ignored": ("load(y + n); y[0] = 1;", "not known whether the load"),
    "round_trip": ("*(int*)__cvta_shared_to_generic(__cvta_generic_to_shared(y) + 4) = 1;", "state space"),
    "difference": ("char own[4]; *(int*)(own + ((char*)y - own)) = 1;", "unknown origin"),
    "first_field": ("__shared__ Pair common; for (int i = 0; i < 5; ++i) *(common.lanes + i) = 0;", "array field"),
    "chosen_field": ("Pair own; int other[8]; (n ? own.lanes : other)[4] = 0; y[0] = own.id;", "array field"),
}


def test_what_rests_on_a_promise_is_trusted_and_the_promise_is_withdrawn(bench):
    source = """
        struct Row { int lanes[4]; };
        struct Pair { int lanes[4], id; };
        __device__ __noinline__ int load(const int* x) { return *x; }
        __device__ __noinline__ void set_if(bool does, int* i) { if (does) *i = 2; }
        __device__ int second_time(int turn) { int kept; if (turn == 0) kept = 1; return kept; }
        __device__ int* own_address() { int own = 0; return &own; }
        extern "C" __global__ void tests_again(int* y, unsigned n) { if (n >= 4) __builtin_unreachable(); if (n < 4) y[n] = 1; }
        extern "C" __global__ void holds(int* y, unsigned n) { __builtin_assume(n % 4 == 0); y[0] = n % 4; }
        extern "C" __global__ void written(int* y, unsigned n, const __grid_constant__ Row row) {
          const_cast<Row&>(row).lanes[n & 3] = 7;
          y[0] = row.lanes[1];
        }
        """
    contracts = "struct Row { lanes: i32[4] }\n" + one_thread("tests_again(y: write i32[4], n: u32)")
    contracts += one_thread("holds(y: write i32[4], n: u32)") + "  requires n % 12 == 0\n"
    contracts += one_thread("written(y: write i32[1], n: u32, row: Row)")
    for name, (body, _) in UNPROVED.items():
        source += f'extern "C" __global__ void {name}(int* y, unsigned n) {{ {body} }}\n'
        contracts += one_thread(f"{name}(y: write i32[4], n: u32)") + '  trust initialisation "it is not the subject"\n'
    bench.link(bench.write("k.cu", source), bench.contract(contracts), f"--arch {ARCH} --no-guard")
    bodies = bench.bodies()
    for name, (_, words) in UNPROVED.items():
        assert words in str(bodies[name]["verdicts"]), name
    assert set(bench.verdicts()["holds"].values()) == {"proved"}
    assert "trap" in bench.fault("tests_again", device="cpu", n=9)
    assert bench.run("written", n=1, row="1,2,3,4").tolist() == [7]


def test_restrict_and_ldg_do_not_reorder_what_overlaps(bench):
    source = """
        __device__ void twice(int* __restrict__ y, const int* __restrict__ x) { *y = *x + 1; *y += *x; }
        __device__ int load(const int* x) { int v; asm("ld.global.nc.L2::64B.s32 %0, [%1];" : "=r"(v) : "l"(x)); return v; }
        extern "C" __global__ void k(int* y) {
          twice(y, y);
          for (int turn = 0; turn < 2; ++turn) y[1] = __ldg(y + 1) + 1, y[2] = load(y + 2) + 1;
        }"""
    bench.link(bench.write("k.cu", source), bench.contract(one_thread("k(y: mut i32[3])")), "--strict --no-guard")
    assert ".nc" not in bench.final_ptx()
    assert bench.run("k", y=np.array([10, 0, 0], np.int32)).tolist() == [22, 2, 2]

    bench.write(
        "k.cu", source.split("extern")[0] + 'extern "C" __global__ void k(const int* x, int* y) { *y = load(x); }'
    )
    bench.link("k.cu", bench.contract(one_thread("k(x: read i32[1], y: write i32[1])")), "--strict --no-guard")
    assert "ld.global.nc.L2::64B" in bench.final_ptx()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('call void asm sideeffect "st.u32 [$0 + 16], 1;", "l"(ptr %y) "ferrule.ptx"="add"', "writes at byte 16"),
        ("%at = getelementptr i32, ptr %y, i32 4\nstore i32 1, ptr %at, !ferrule.safe !{}", "writes at byte 16"),
        ('call void @stray(ptr %y) "ferrule.contract-only"', "writes at byte 16"),
        ("call void @ferrule.call(ptr %y)\nret void }\ndefine void @ferrule.call(ptr %y) {", "keeps for itself"),
    ],
)
def test_an_input_cannot_carry_the_linkers_marks(bench, text, words):
    stray = "define internal void @stray(ptr %y) {\n%at = getelementptr i32, ptr %y, i32 4\nstore i32 1, ptr %at\nret void }\n"
    source = bench.write("k.ll", f"{stray}define ptx_kernel void @k(ptr %y) {{\n{text}\nret void }}", IR)
    assert words in bench.refuse(source, bench.contract(one_thread("k(y: write i32[4])")), "--arch sm_80")


def test_an_atomics_scope_covers_the_threads_that_meet_on_it(bench):
    add = 'asm volatile("red.relaxed.{}.add.s32 [%0], 1;" :: "l"(y + {}) : "memory");'
    kernels = {
        "own_slot": ("atomicAdd_block(y + blockIdx.x, 1);", True),
        "in_shared": ("__shared__ int s; atomicAdd_block(&s, 1);", True),
        "own_cluster": (add.format("cluster", "blockIdx.x / 2"), True),
        "other_cluster": (add.format("cluster", "blockIdx.x % 2"), False),
        "one_slot": ("atomicAdd_block(y, 1);", False),
        "one_side": ("blockIdx.x ? atomicAdd(y, 1) : atomicAdd_block(y, 1);", False),
    }
    source = "".join(f'extern "C" __global__ void {name}(int* y) {{ {body} }}\n' for name, (body, _) in kernels.items())
    contracts = "".join(f"kernel {name}(y: atomic i32[4])\n  block 32\n  grid 4\n  cluster 2\n" for name in kernels)
    errors = bench.refuse(bench.write("k.cu", source), bench.contract(contracts), "--strict --no-guard --arch sm_90")
    assert set(re.findall(r"^error: '(\w+)'", errors, re.MULTILINE)) == {
        name for name, (_, holds) in kernels.items() if not holds
    }
    assert "the atomics' scope does not cover both threads" in errors


def test_an_atomic_on_a_local_variable_is_a_plain_update(bench):
    source = """
        template <class T> __device__ __noinline__ T* either(T* own, T* y, int n) { return n ? own : y; }
        extern "C" __global__ void k(unsigned* y, int n) {
          unsigned own[6] = {41, 5, 0, 7, 7, 3};
          y[1] = atomicAdd(either(own, y, n), 1);
          atomicInc_block(own + n, 5);
          atomicDec_block(own + n + 1, 9);
          atomicCAS_block(own + n + 2, 7, 8);
          atomicCAS(own + n + 3, 6, 8);
          asm volatile("red.max.u32 [%0], 4;" :: "l"(own + n + 4) : "memory");
          for (int i = 0; i < 6; ++i) y[2 + i] = own[i];
        }"""
    bench.link(
        bench.write("k.cu", source),
        bench.contract(one_thread("k(y: mut u32[8], n: i32)") + "  requires n >= 0 && n <= 1\n"),
    )
    assert bench.final_ptx().count("isspacep.local") > 0
    assert bench.run("k", y=np.zeros(8, np.uint32), n=1).tolist() == [0, 41, 42, 0, 9, 8, 7, 4]
    assert bench.run("k", y=np.zeros(8, np.uint32), n=0)[0] == 1


FIELDS = """
struct Row { int lanes[4]; int id; };
struct Table { int count; Row rows[2]; int last[1]; };
__device__ void clear(int* lanes, int count) { for (int i = 0; i < count; ++i) lanes[i] = 0; }
__shared__ Table common;
"""
OVERRUNS = {
    "subscript": "for (int i = 0; i < LANES; ++i) y->lanes[i] = 0;",
    "constant": "y[1].lanes[LANES - 1] = 0;",
    "decayed": "clear(y->lanes, LANES);",
    "stepped": "int* at = y[1].lanes; for (int i = 0; i < LANES; ++i) *at++ = 0;",
    "local": "Row own = *y; own.lanes[LANES - 1] = 0; y[1] = own;",
    "in_shared": "for (int i = 0; i < LANES; ++i) common.rows[0].lanes[i] = 0;",
    "outer": "Table own; for (int i = 0; i < LANES - 2; ++i) own.rows[i].lanes[0] = i; y->id = own.rows[1].lanes[0];",
}


def test_an_array_field_bounds_its_accesses(bench):
    source = FIELDS + "".join(
        f'extern "C" __global__ void {name}(Row* y) {{ {body} }}\n' for name, body in OVERRUNS.items()
    )
    contracts = "".join(one_thread(f"{name}(y: mut Row[3])") for name in OVERRUNS)
    inputs = bench.write("k.cu", source), bench.contract("struct Row { lanes: i32[4], id: i32 }\n" + contracts)
    assert bench.link(*inputs, "-DLANES=4 --strict --no-guard --arch sm_80") == ""
    errors = bench.refuse(*inputs, "-DLANES=5 --arch sm_80")
    assert set(re.findall(r"^error: '(\w+)' writes byte \d+ of an array field", errors, re.MULTILINE)) == set(OVERRUNS)


def test_a_guard_keeps_an_index_inside_its_field(bench):
    source = FIELDS + 'extern "C" __global__ void k(int* y, int n) { Row own = {}; own.lanes[n] = 1; *y = own.id; }'
    bench.link(bench.write("k.cu", source), bench.contract(one_thread("k(y: write i32[1], n: i32)")))
    assert bench.run("k", n=3).tolist() == [0]
    assert "index 4" in bench.fault("k", n=4)


def test_an_index_wraps_in_the_machine_code_as_it_did_in_the_proof(bench):
    text = """
        define ptx_kernel void @k(ptr %y, i32 %i, i32 %s) {
          %far = getelementptr i32, ptr %y, i32 %i
          call void asm sideeffect "prefetch.L2 [$0];", "l"(ptr %far)
          %sum = add i32 %i, %s
          %near = getelementptr i32, ptr %y, i32 %sum
          store i32 1, ptr %near
          ret void
        }"""
    contract = one_thread("k(y: write i32[1], i: i32, s: i32)") + "  requires i + s == 0 || i + s == -4294967296\n"
    bench.link(bench.write("k.ll", text, IR), bench.contract(contract), "--strict --no-guard")
    assert bench.run("k", i=-(2**31), s=-(2**31)).tolist() == [1]


def test_ir_has_no_other_way_to_promise(bench):
    text = """
        define internal fastcc void @set(ptr %at) noinline {
          store i32 1, ptr %at
          ret void
        }
        define internal i1 @is_known(i32 %value) noinline {
          %known = call i1 @llvm.is.constant.i32(i32 %value)
          ret i1 %known
        }
        define ptx_kernel void @k(ptr %bytes, ptr %y, i32 %n) {
          %own = alloca i32
          store i32 9, ptr %own
          tail call void @set(ptr %own)
          %one = load i32, ptr %own
          %bit = load i1, ptr %bytes
          %known = call i1 @is_known(i32 %n)
          %first = zext i1 %bit to i32
          %second = select i1 %known, i32 9, i32 %one
          %index = add i32 %first, %second
          %at = getelementptr i32, ptr %y, i32 %index
          store i32 1, ptr %at
          ret void
        }"""
    contract = one_thread("k(bytes: read u8[1], y: write i32[3], n: i32)")
    bench.link(bench.write("k.ll", text, IR), bench.contract(contract), "--strict --no-guard")
    assert bench.run("k", bytes=np.array([9], np.uint8), n=0).tolist() == [0, 0, 1]


def test_a_divisor_is_tested_only_where_a_proof_rests_on_that(bench):
    source = 'extern "C" __global__ void k(int* y, int a, int n) { y[0] = a / n; if (n != 0) y[INDEX] = 1; }'
    heading = one_thread("k(y: write i32[2], a: i32, n: i32)")
    for index, clause, is_tested in [("1", "", True), ("a & 1", "  requires n < -1\n", False), ("a", "", False)]:
        bench.link(bench.write("k.cu", source.replace("INDEX", index)), bench.contract(heading + clause), "--no-guard")
        assert ("selp" in bench.final_ptx()) == is_tested
    assert bench.run("k", a=1, n=0)[1] == 0


def test_a_division_that_the_checks_fold_away_keeps_its_test(bench):
    source = """
        __device__ int share(int total, int n, int* y) { const int each = total / n; if (n != 0) y[(n - 1) & 1] = 1; return each; }
        extern "C" __global__ void k(int* y, int a, int n) { share(a, n, y); y[2] = a / -1; }"""
    bench.link(
        bench.write("k.cu", source),
        bench.contract(one_thread("k(y: write i32[3], a: i32, n: i32)")),
        "--strict --no-guard",
    )
    assert bench.run("k", a=5, n=0).tolist() == [0, 0, -5]


def test_a_grid_constant_that_a_callee_writes_gets_a_copy(bench):
    caller = """
        struct Row { int lanes[4]; };
        extern "C" __device__ void bump(int* lane);
        extern "C" __global__ void k(int* y, const __grid_constant__ Row row) { bump(const_cast<int*>(row.lanes)); *y = row.lanes[0]; }"""
    callee = "define void @bump(ptr %lane) noinline {\n%old = call i32 @llvm.nvvm.atomic.add.gen.i.cta(ptr %lane, i32 1)\nret void }"
    contract = "struct Row { lanes: i32[4] }\n" + one_thread("k(y: write i32[1], row: Row)")
    bench.link(bench.write("k.cu", caller), bench.write("bump.ll", callee, IR), bench.contract(contract))
    assert "cvta.param" not in bench.final_ptx()
    assert bench.run("k", row="41,0,0,0").tolist() == [42]
