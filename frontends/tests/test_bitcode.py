import numpy as np
import pytest

from workbench import apply_kernel, elementwise, random

CLANG = "clang++-22 -nocudainc -nocudalib -D__device__=__attribute__((device)) --cuda-device-only --cuda-gpu-arch=sm_80"
CALLER = apply_kernel('extern "C" __device__ float twice(float x);', "twice(x[i])")


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2"])
def test_clangs_bitcode_is_inlined_however_it_was_compiled(bench, flags):
    bench.write("twice.cu", 'extern "C" __device__ float twice(float x) { return x + x; }')
    bench.shell(f"{CLANG} {flags} -Wno-unknown-cuda-version -emit-llvm -c twice.cu -o twice.bc")
    bench.link(bench.source("caller", CALLER), "twice.bc", bench.contract(elementwise()))
    assert "call" not in bench.final_ptx().replace("caller", "")
    x = random(10)
    np.testing.assert_array_equal(bench.run("apply", x=x), 2 * x)


def test_textual_ir_carries_inline_ptx_and_its_contract(bench):
    bench.write(
        "kernel.ll",
        r"""
        define ptx_kernel void @put(ptr addrspace(1) %y, i1 %enabled) {
          call void asm sideeffect "@$1 st.global.b32 [ $0 + 4 ], { 42 };", "l,b"(ptr addrspace(1) %y, i1 %enabled)
          ret void
        }
        !ferrule.contracts = !{!0}
        !0 = !{!"kernel put(y: write i32[2], enabled: bool)\0A  block 1\0A  grid 1"}
        """,
    )
    bench.link("kernel.ll")
    assert bench.run("put", enabled="true").tolist() == [0, 42]
    assert bench.run("put", enabled="false").tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "bad.ll",
            "define void @f() {\n  ret i32 %x\n}",
            "bad.ll:2:7: error: value doesn't match function result type",
        ),
        ("bad.ll", 'target triple = "x86_64-linux"', "bad.ll: error: this IR is for 'x86_64-linux', not for nvptx64"),
        ("bad.ll", "define i32 @f() {\n  %a = add i32 %a, 1\n  ret i32 %a\n}", "bad.ll: error: this IR is not valid"),
        ("bad.bc", "text", "bad.bc: error: this is not valid LLVM bitcode"),
    ],
)
def test_bad_ir_is_refused(bench, name, text, message):
    assert message in bench.refuse(bench.write(name, text))


def test_truncated_bitcode_is_refused(bench):
    bench.ferrule(f"compile {bench.write('f.ll', 'define void @f() { ret void }')} -o f.bc")
    unit = bench.folder / "f.bc"
    unit.write_bytes(unit.read_bytes()[:400])
    assert "f.bc: error: this is not valid LLVM bitcode" in bench.refuse("f.bc")


def test_ir_that_llvm_cannot_compile_for_the_target_is_an_error_and_not_a_crash(bench):
    bench.write(
        "new.ll",
        """
        define ptx_kernel void @k() "target-cpu"="sm_90" {
          call void @llvm.nvvm.barrier.cluster.arrive()
          ret void
        }""",
    )
    errors = bench.refuse("new.ll --arch sm_80")
    assert "Cannot select" in errors
    assert "new.ll: this input was made for sm_90, and the target is sm_80" in errors
