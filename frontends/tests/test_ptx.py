import numpy as np
import pytest

from workbench import PTX_HEADER, apply_kernel, elementwise, random

CALLER = apply_kernel('extern "C" __device__ float twice(float x);', "twice(x[i])")
TWICE = """
.visible .func (.param .b32 r) twice(.param .b32 x) {
  .reg .f32 %f<2>;
  ld.param.f32 %f0, [x];
  add.f32 %f1, %f0, %f0;
  st.param.f32 [r], %f1;
  ret;
}
"""
STORE_ONE = """
.visible .entry one(.param .u64 y) {
  .reg .b64 %y; .reg .b32 %r;
  ld.param.u64 %y, [y];
  mov.u32 %r, 1;
  MORE
  st.global.u32 [%y], %r;
}
// ferrule: kernel one(y: write i32[1])
// ferrule:   block 1
// ferrule:   grid 1
"""


def test_a_file_with_several_functions_debug_sections_and_comments_is_read_whole(bench):
    bench.write(
        "library.cu",
        """
        struct Pair { float a, b; };
        __device__ __noinline__ Pair split(float x) { return {x, x}; }
        extern "C" __device__ float twice(float x) { /* both halves */ Pair p = split(x); return p.a + p.b; }
        extern "C" __device__ float unused(float x) { return x; }
        """,
    )
    bench.shell("nvcc -arch=sm_80 -rdc=true -G -src-in-ptx -ptx library.cu")
    assert ".debug_info" in (bench.folder / "library.ptx").read_text()
    bench.link(bench.source("caller", CALLER), "library.ptx", bench.contract(elementwise()))
    x = random(100)
    np.testing.assert_array_equal(bench.run("apply", x=x), 2 * x)


def test_handwritten_forms_are_understood(bench):
    bench.ptx(
        "forms.ptx",
        """
        .const .align 4 .s32 table[2][2] = {{1 << 3, -(2 + 1)}, {010, 0x10 % 7}};
        .global .u64 second_row = generic(table) + 8;
        .func (.reg .s32 sum, .reg .s32 difference) both(.reg .s32 a, .reg .s32 b) {
          add.s32 sum, a, b; sub.s32 difference, a, b;
        }
        .visible .func (.param .b32 r) pick(.param .b32 which) {
          .reg .v2 .s32 pair; .reg .s32 k, s, d; .reg .b64 p; .reg .pred odd;
          ld.param.s32 k, [which];
          ld.global.u64 p, [second_row];
          ld.v2.s32 pair, [p];
          call (s, d), both, (pair.x, pair.y);
          targets: .branchtargets first, second, third;
          brx.idx k, targets;
          first: ld.const.s32 s, [table+4]; bra done;
          second: { .reg .s32 s; mov.s32 s, 99; } bra done;
          third: setp.eq.s32 odd, k, 1; @!odd mov.s32 s, d;
          done: st.param.s32 [r], s;
        }
        """,
    )
    caller = apply_kernel('extern "C" __device__ int pick(int);', "pick(x[i])", "int", "int")
    bench.link(bench.source("caller", caller), "forms.ptx", bench.contract(elementwise(x="i32", y="i32")))
    assert bench.run("apply", x=np.arange(3, dtype=np.int32)).tolist() == [-3, 10, 6]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%f0, %f0;", "%f0, %f0", "bad.ptx:8:3: error: expected ',' or ';', but found 'st.param.f32'"),
        ("%f0, %f0;", "%f0, %f7;", "bad.ptx:7:3: error: '%f7' is not a declared register or variable"),
        ("%f0, %f0;", "%f0;", "bad.ptx:7:3: error: 'add.f32' takes 3 operands, not 2"),
        ("add.f32", "add.f64", "bad.ptx:7:3: error: '%f0' has 32 bits, but 'add.f64' needs 64 here"),
        ("ret;", "bra nowhere;", "bad.ptx:9:3: error: 'nowhere' is not a label here"),
        ("ret;\n}", "ret;", "error: expected an instruction, but found the end of the file"),
        ("ret;", "ret; /* open", "bad.ptx:9:8: error: this comment is never closed"),
        ("[x]", "[x+4]", "bad.ptx:6:3: error: this access reaches past the end of 'x'"),
        ("ret;", "frobnicate.f32 %f1;", "bad.ptx:9:3: error: ptxas refuses the code for sm_80"),
    ],
)
def test_bad_ptx_is_refused_with_its_place(bench, old, new, message):
    bench.ptx("bad.ptx", TWICE.replace(old, new))
    bench.write(
        "caller.ll",
        "declare float @twice(float)\ndefine ptx_kernel void @k(ptr %p) {\n%v = call float @twice(float 1.0)\nstore float %v, ptr %p\nret void }",
    )
    assert message in bench.refuse("caller.ll bad.ptx")


def test_a_kernel_that_imports_nothing_reaches_the_assembler_as_it_came(bench):
    bench.link(bench.ptx("one.ptx", STORE_ONE.replace("MORE", "add.u32 %r, %r, 0; // kept")))
    assert "add.u32 %r, %r, 0; // kept" in bench.final_ptx()
    assert bench.run("one").tolist() == [1]


def test_newer_ptx_is_lowered_where_that_is_valid(bench):
    bench.link(
        bench.write("one.ptx", STORE_ONE.replace("MORE", ""), ".version 19.9\n.target sm_120a\n.address_size 64\n")
    )
    assert bench.run("one").tolist() == [1]


def test_ptx_that_needs_a_newer_architecture_is_refused_naming_both(bench):
    bench.write("one.ptx", STORE_ONE.replace("MORE", "mov.u32 %r, %clusterid.x;"), PTX_HEADER.replace("80", "90"))
    errors = bench.refuse("one.ptx --arch sm_80")
    assert "one.ptx:8: error: ptxas refuses the code for sm_80" in errors
    assert "one.ptx: this input was made for sm_90, and the target is sm_80" in errors
    bench.link("one.ptx --arch sm_90")


def test_ptx_that_needs_a_newer_assembler_is_refused_naming_both(bench):
    bench.write("one.ptx", STORE_ONE.replace("MORE", "future.u32 %r;"), PTX_HEADER.replace("8.0", "19.9"))
    assert "this input is PTX 19.9, and the assembler of CUDA 1" in bench.refuse("one.ptx")


def test_an_instruction_without_a_model_links_and_the_cpu_device_refuses_it_by_name(bench):
    bench.ptx(
        "twice.ptx",
        TWICE.replace(
            "st.param", "{ .reg .b32 t; mov.b32 t, %f1; vadd.u32.u32.u32 t, t.b0, t.h1; mov.b32 %f1, t; } st.param"
        ),
    )
    bench.link(bench.source("caller", CALLER), "twice.ptx", bench.contract(elementwise()))
    assert "vadd.u32.u32.u32" in bench.final_ptx()
    errors = bench.fault("apply", device="cpu", x=random(4))
    assert "the CPU device cannot run 'apply': it has no model of 'vadd.u32.u32.u32'\n  twice.ptx:8" in errors


def test_pointers_are_recovered_so_that_accesses_are_global_and_local_arrays_vanish(bench):
    callee = 'extern "C" __device__ void gather(float* to, const float* from) { for (int k = 0; k < 4; ++k) to[k] = from[3 - k]; }'
    caller = apply_kernel(
        """extern "C" __device__ void gather(float*, const float*);
        __device__ float first(const float* p) { float t[4]; gather(t, p); return t[0] - t[3]; }""",
        "i + 3 < n ? first(x + i) : 0",
    )
    bench.link(
        bench.source("caller", caller, "ptx"), bench.source("callee", callee, "ptx"), bench.contract(elementwise())
    )
    ptx = bench.final_ptx()
    assert "ld.global" in ptx
    assert ".local" not in ptx
    assert "\tld.b32" not in ptx
    x = random(50)
    np.testing.assert_array_equal(bench.run("apply", x=x)[:-3], x[3:] - x[:-3])


def test_an_address_made_from_a_difference_of_pointers_keeps_its_meaning(bench):
    bench.ptx(
        "hop.ptx",
        """
        .visible .func hop(.param .b64 a, .param .b64 b) {
          .reg .b64 %a, %b, %d;
          ld.param.b64 %a, [a]; ld.param.b64 %b, [b];
          sub.s64 %d, %b, %a; add.s64 %a, %a, %d;
          st.f32 [%a], 7.0;
        }""",
    )
    helper = """extern "C" __device__ void hop(float*, float*);
        __device__ float through() { float a = 1, b = 2; hop(&a, &b); return 10 * a + b; }"""
    bench.link(bench.source("caller", apply_kernel(helper, "through()")), "hop.ptx", bench.contract(elementwise()))
    assert bench.run("apply", x=random(1)).tolist() == [17]
