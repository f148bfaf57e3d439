"""An instruction without a model costs only the properties and the memory that it can affect."""

from pathlib import Path

import pytest

from workbench import elementwise

KERNELS = Path(__file__).parents[2] / "benchmarks/kernels"
EVERYTHING = "access aliasing barriers bounds races initialisation"
FENCE = 'asm volatile("wgmma.fence.sync.aligned;" ::: "memory");'
ARRIVE = 'asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(at) : "memory");'
PRODUCT = """float a = 0, b = 0, c = 0, d = 0; unsigned long long matrix = at >> 4;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, 1, 0; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, p, 1, 1, 0, 0; }"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(matrix));
  extra = a;"""
BULK_COPY = """asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 16, [%0], 3;"
               :: "r"(at), "l"(x) : "memory");"""


def kernel(statement, index="i"):
    return f"""extern "C" __global__ void apply(const float* x, float* y, int n) {{
  __shared__ alignas(16) unsigned long long slot[64];
  unsigned at = __cvta_generic_to_shared(slot);
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float extra = 0;
  {statement}
  if (i < n) y[{index}] = x[i] + extra;
}}
"""


def write(bench, text, form):
    bench.write("k.cu", text)
    if form == "ptx":
        bench.shell("nvcc -arch=sm_90a -ptx k.cu")
    return f"k.{form}"


def trusted(bench, *inputs):
    """`inspect` gives the verdicts without ptxas, which would refuse some of these."""
    body = bench.bodies(f"{' '.join(inputs)} --arch sm_90a")["apply"]
    return " ".join(name for name, entry in body["verdicts"].items() if entry["verdict"] == "trusted")


@pytest.mark.parametrize("form", ["cu", "ptx"])
@pytest.mark.parametrize(
    ("statement", "lost"),
    [
        pytest.param(FENCE, "", id="fence"),
        pytest.param('asm volatile("cp.async.bulk.commit_group;");', "", id="commit"),
        pytest.param("if (threadIdx.x < 64) " + FENCE, "barriers races", id="half a warpgroup"),
        pytest.param('asm volatile("barrier.cluster.arrive;");', "barriers races", id="cluster"),
        pytest.param(PRODUCT, "bounds races initialisation", id="product"),
        pytest.param(ARRIVE, "barriers bounds races initialisation", id="arrive"),
        pytest.param(BULK_COPY, "access barriers bounds races initialisation", id="bulk copy"),
    ],
)
def test_it_costs_what_its_footprint_can_affect(bench, statement, lost, form):
    assert trusted(bench, write(bench, kernel(statement), form), bench.contract(elementwise())) == lost


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param('asm volatile("frobnicate;");', id="unknown opcode"),
        pytest.param('asm volatile("barrier.cluster.arrive; bra ELSEWHERE;");', id="jumps out"),
        pytest.param('asm volatile("{ { HERE: barrier.cluster.arrive; } bra HERE; }");', id="label out of scope"),
        pytest.param('asm volatile("barrier.cluster.arrive; exit;");', id="exits"),
        pytest.param('asm volatile("barrier.cluster.arrive; mov.u32 %0, -1;" :: "r"(i));', id="writes an input"),
        pytest.param('asm volatile("barrier.cluster.arrive;" : "=r"(i));', id="leaves an output unwritten"),
        pytest.param(
            'asm volatile("barrier.cluster.arrive; atom.exch.b32 %0, [%1], 0;" : "=r"(i) : "l"(x) : "memory");',
            id="generic exchange",
        ),
    ],
)
def test_assembly_that_could_do_anything_costs_everything(bench, statement):
    assert trusted(bench, write(bench, kernel(statement), "cu"), bench.contract(elementwise())) == EVERYTHING


def test_a_predicated_warpgroup_operation_is_not_taken_to_converge(bench):
    statement = 'asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p wgmma.fence.sync.aligned; }" :: "r"(i));'
    assert trusted(bench, write(bench, kernel(statement), "cu"), bench.contract(elementwise())) == "barriers races"


def test_a_warpgroup_operation_needs_whole_warpgroups(bench):
    contract = bench.contract(elementwise().replace("128", "64"))
    assert trusted(bench, write(bench, kernel(FENCE), "cu"), contract) == "barriers races"


def test_its_result_may_be_anything_in_each_thread(bench):
    statement = 'int rank; asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(rank) : "r"(at));'
    contract = bench.contract(elementwise())
    assert "bounds" in trusted(bench, write(bench, kernel(statement, "i + rank"), "cu"), contract)
    assert "barriers" in trusted(bench, write(bench, kernel(statement + "if (rank) __syncthreads();"), "cu"), contract)


def test_a_pointer_in_shared_memory_that_it_may_overwrite_is_not_followed(bench):
    statement = f"((float**)slot)[1] = y; __syncthreads(); {ARRIVE} y = ((float**)slot)[1];"
    assert "access" in trusted(bench, write(bench, kernel(statement), "cu"), bench.contract(elementwise()))


@pytest.mark.parametrize("statement", [FENCE, PRODUCT, ARRIVE, 'printf("%d", i);'], ids=range(4))
def test_a_fault_beside_it_is_still_found(bench, statement):
    errors = bench.refuse(
        write(bench, kernel(statement, "i + 1"), "cu"), bench.contract(elementwise()), "--arch sm_90a"
    )
    assert "error: 'apply' writes index" in errors


def test_threads_that_an_mbarrier_may_order_are_not_said_to_race(bench):
    statement = f"if (threadIdx.x == 0) slot[8] = n; {ARRIVE} extra = slot[8];"
    said = bench.link(write(bench, kernel(statement), "cu"), bench.contract(elementwise()), "--arch sm_90a")
    assert "race on" not in said


def test_an_overflow_beside_wgmma_is_found_in_a_triton_matmul(bench):
    said = bench.link(str(KERNELS / "triton_kernels.py"), str(KERNELS / "triton.contract"), "--arch sm_90a --no-guard")
    assert "warning: 'matmul'" in said and "add to the contract of 'matmul': requires" in said
    verdicts = bench.verdicts()["matmul"]
    assert [name for name, verdict in verdicts.items() if verdict == "trusted"] == ["bounds", "races", "initialisation"]


def test_a_loop_that_has_only_such_an_instruction_is_kept_from_ptxas(bench):
    source = """extern "C" __global__ void k(float* y, int n) {
      unsigned i = threadIdx.x, r;
      while (i >= n) asm volatile("vadd.u32.u32.u32 %0, %1, %1;" : "=r"(r) : "r"(i));
      y[i] = 1;
    }"""
    contract = bench.contract("kernel k(y: write f32[n], n: i32)\n  block 128\n  grid 1\n")
    for form in ("cu", "ptx"):
        bench.link(bench.source("k", source, form), contract, "--strict --no-guard --arch sm_80")
        assert "pmevent" in bench.final_ptx()


def test_a_wait_inside_one_statement_may_order_threads(bench):
    statement = """if (threadIdx.x == 0) slot[8] = n;
      asm volatile("{ .reg .pred p; .reg .u32 v; L: ld.acquire.cluster.shared::cluster.u32 v, [%0]; getctarank.shared::cluster.u32 v, v;"
                   "setp.eq.u32 p, v, 0; @p bra L; }" :: "r"(at) : "memory");
      extra = slot[8];"""
    assert "race on" not in bench.link(
        write(bench, kernel(statement), "cu"), bench.contract(elementwise()), "--arch sm_90a"
    )


def test_it_may_reach_the_array_that_a_callee_has_in_shared_memory(bench):
    callee = """extern "C" __device__ void peek(const float* p) {
      asm volatile("st.shared::cluster.f32 [%0], 0f00000000;" :: "r"((unsigned)__cvta_generic_to_shared(p)) : "memory");
    }
    """
    contract = bench.contract("device peek(p: read f32[1])\n" + elementwise())
    assert trusted(bench, write(bench, callee + kernel("peek((float*)slot);"), "cu"), contract).startswith(
        "access aliasing"
    )


def test_it_may_hand_on_an_address_that_is_kept_in_shared_memory(bench):
    statement = """((const float**)slot)[0] = x; __syncthreads();
      asm volatile("barrier.cluster.arrive; ld.shared.u64 %0, [%1];" : "=l"(kept) : "r"(at) : "memory");"""
    source = "__device__ unsigned long long kept;\n" + kernel(statement)
    assert "access" in trusted(bench, write(bench, source, "cu"), bench.contract(elementwise()))
