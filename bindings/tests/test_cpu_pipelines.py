"""What the CPU device and its checked launches make of mbarriers, bulk copies and `wgmma`.

A racy kernel marks the lines that its error must name with `//!`.
"""

import re

import numpy as np
import pytest

import ferrule
from twins import TRUSTED

PRELUDE = r"""
#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define PTX(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory")
#define INIT(m, count) PTX("mbarrier.init.shared.b64 [%0], %1", "r"(SHARED(m)), "r"(count))
#define INVALIDATE(m) PTX("mbarrier.inval.shared.b64 [%0]", "r"(SHARED(m)))
#define ARRIVE(m) PTX("mbarrier.arrive.shared.b64 _, [%0]", "r"(SHARED(m)))
#define EXPECT(m, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", "r"(SHARED(m)), "r"(bytes))
#define TEST(m, parity) ({ int done; asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(SHARED(m)), "r"(parity) : "memory"); done; })
#define AWAIT(m, parity) while (!TEST(m, parity)) {}
#define LOAD(to, from, m) PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2]", "r"(SHARED(to)), "l"(from), "r"(SHARED(m)))
#define STORE(to, from) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group", "l"(to), "r"(SHARED(from)))
#define STORED(how) PTX("cp.async.bulk.wait_group" how)
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4", "r"(SHARED(to)), "l"(from))
#define FENCE PTX("fence.proxy.async")
#define PRODUCT(tile) asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1; wgmma.commit_group.sync.aligned;" : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w) : "r"(1), "l"(SHARED(tile) >> 4 | 8ull << 16) : "memory")
#define MULTIPLIED(left) asm volatile("wgmma.wait_group.sync.aligned " #left ";" : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w) :: "memory")
"""
HEAD = """(const int* x, int* y) {
  __shared__ __align__(128) int s[2][128]; __shared__ unsigned long long full[2], empty[2];
  const int t = threadIdx.x; int sum = 0; int4 d = {};
  if (t < 2) { INIT(full + t, 1); INIT(empty + t, 128); }
  __syncthreads();
"""
CONTRACT = "(x: read i32[1024] align 16, y: mut i32[256] align 16)\n  block 128\n  grid 1\n" + TRUSTED
X = np.arange(1024, dtype=np.int32) % 251
ROWS = X.reshape(8, 128)


def ring(parity="i / 2 % 2", release="ARRIVE(empty + i % 2)", early_release="", size=512):
    """Thread 0 keeps two stages filled."""
    return f"""
        for (int i = -1; i < 8; ++i) {{
          if (const int next = i + 1; t == 0 && next < 8) {{
            AWAIT(empty + next % 2, (next / 2 + 1) % 2); EXPECT(full + next % 2, {size});
            LOAD(s[next % 2], x + 128 * next, full + next % 2); //!
          }}
          if (i < 0) continue;
          AWAIT(full + i % 2, {parity}); {early_release};
          sum += s[i % 2][127 - t]; //!
          {release};
        }}
        y[t] = sum;"""


def stores(wait='STORED(".read 0")', fence="FENCE"):
    return f"""
        for (int i = 0; i < 2; ++i) {{
          s[0][t] = x[128 * i + t]; //!
          {fence}; __syncthreads();
          if (t == 0) STORE(y + 128 * i, s[0]); //!
          {wait}; __syncthreads();
        }}"""


def products(left=1, fence="FENCE"):
    return f"""
        for (int i = 0; i < 4; ++i) {{
          s[i % 2][t] = x[128 * i + t]; //!
          {fence}; __syncthreads();
          PRODUCT(s[i % 2]); //!
          MULTIPLIED({left}); __syncthreads();
        }}
        MULTIPLIED(0); y[t] = d.x;"""


# Every byte of A that is not zero meets the low byte of a word of B.
PRODUCTS = np.tile(ROWS[:4, :64].reshape(4, 2, 8, 4).sum(axis=(0, 1, 3))[::2], 32)

SOUND = {
    "a ring of bulk loads": (ring(), ROWS.sum(axis=0)[::-1]),
    "bulk stores from one buffer": (stores(), X[:256]),
    "products of two stages": (products(), PRODUCTS),
    "a stage that one thread releases for its warpgroup": (
        """
        for (int i = 0; i < 4; ++i) {
          if (t == 0) { EXPECT(full, 512); LOAD(s[0], x + 128 * i, full); }
          AWAIT(full, i % 2); PRODUCT(s[0]); MULTIPLIED(0);
        }
        y[t] = d.x;""",
        PRODUCTS,
    ),
    "copies that arrive on an mbarrier": (
        """
        COPY(s[0] + t, x + t); PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0]", "r"(SHARED(empty)));
        AWAIT(empty, 0); y[t] = s[0][127 - t];""",
        ROWS[0, ::-1],
    ),
    "a test that fails before the thread itself arrives": (
        "y[t] = TEST(empty, 0); ARRIVE(empty); AWAIT(empty, 0);",
        np.zeros(128),
    ),
    "a wait that lasts while another warp is busy": (
        """
        if (t >= 96) for (int i = 0; i < 12000; ++i) sum += __shfl_xor_sync(~0u, 1 + (sum < 0), 1);
        if (t == 96) { s[0][0] = sum; ARRIVE(full); }
        AWAIT(full, 0); y[t] = s[0][0];""",
        np.full(128, 12000),
    ),
}

RACY = {
    "a read before the wait": """
        if (t == 0) { EXPECT(full, 512); LOAD(s[0], x, full); } //!
        __syncthreads();
        y[t] = s[0][t]; //!
        __syncthreads(); AWAIT(full, 0);""",
    "a wait that always names the first phase": ring(parity="0").replace("< 8", "< 3"),
    "a stage that is released before it is read": ring(release="", early_release="ARRIVE(empty + i % 2)"),
    "a buffer that is refilled while a bulk store reads it": stores(wait='STORED(".read 1")'),
    "a bulk store without a proxy fence": stores(fence=""),
    "a stage that is refilled while a product reads it": products(left=2),
    "a product without a proxy fence": products(fence=""),
    "a load of what a bulk store has only read": """
        s[0][t] = x[t]; FENCE; __syncthreads();
        if (t == 0) STORE(y + 128, s[0]); //!
        STORED(".read 0"); __syncthreads();
        y[t] = y[255 - t]; //!""",
    "an mbarrier that is used with no barrier after its start": """
        if (t == 0) INIT(s[1], 128); //!
        ARRIVE(s[1]); //!""",
}

FAULTY = {
    "too many bytes expected": (ring(size=528), r"deadlocked(?s:.*)is in phase 0, and lacks 16 bytes"),
    "too few bytes expected": (ring(size=496), r"deadlocked(?s:.*)has had 16 bytes more than it expects"),
    "a thread that never arrives": (
        "if (t != 5) ARRIVE(empty); while (!__all_sync(~0u, TEST(empty, 0))) __nanosleep(20);",
        r"deadlocked(?s:.*)128 threads from \(0, 0, 0\) on(?s:.*)lacks 1 arrival",
    ),
    "a product in part of a warpgroup": ("if (t < 96) { PRODUCT(s[0]); MULTIPLIED(0); } y[t] = d.x;", "deadlocked"),
    "an arrival too many": ("if (t == 0) EXPECT(full, 16); if (t == 1) ARRIVE(full);", "arrived more often than"),
    "an mbarrier that was never initialised": ("ARRIVE(s[1]);", "used an mbarrier at byte .* that is not initialised"),
    "a bulk load beyond shared memory": (
        "if (t == 0) LOAD(s[0] + x[250] * 64, x, full);",
        "of shared memory, which has",
    ),
    "a misaligned bulk load": ("if (t == 0) LOAD(s[0], x + x[1], full);", "both must be multiples of 16"),
}
UNEXPECTED = "if (t == 0) { EXPECT(full, 512); LOAD(s[0], x, full); LOAD(s[1], x, full); } AWAIT(full, 0);"


def kernel_name(case):
    return re.sub(r"\W+", "_", case)


BODIES = {case: body for case, (body, _) in (SOUND | FAULTY).items()} | RACY | {"unexpected": UNEXPECTED}
SOURCE = PRELUDE + "".join(
    f'extern "C" __global__ void {kernel_name(case)}{HEAD}{body}\n}}\n' for case, body in BODIES.items()
)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    (folder / "k.cu").write_text(SOURCE)
    (folder / "k.contract").write_text("".join(f"kernel {kernel_name(case)}{CONTRACT}" for case in BODIES))
    module = ferrule.link([folder / "k.cu", folder / "k.contract"], arch=["sm_90a"])

    def run(case, checked):
        y = np.zeros(256, np.int32)
        module[kernel_name(case)].on(checked=checked)(X, y)
        return y

    return run


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("case", SOUND)
def test_a_pipeline_that_synchronises_gives_its_result(launch, case, checked):
    expected = SOUND[case][1]
    np.testing.assert_array_equal(launch(case, checked)[: len(expected)], expected)


@pytest.mark.parametrize("case", RACY)
def test_a_race_is_reported_with_the_lines_of_both_accesses(launch, case):
    with pytest.raises(ferrule.KernelFault, match="has a race on") as raised:
        launch(case, True)
    named = {SOURCE.split("\n")[int(line) - 1] for line in re.findall(r"k\.cu:(\d+)", str(raised.value))}
    assert named == {line for line in RACY[case].split("\n") if line.endswith("//!")}, raised.value
    assert ("no fence.proxy.async" in str(raised.value)) == ("proxy fence" in case)


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("a read before the wait", ROWS[0]),
        ("a buffer that is refilled while a bulk store reads it", ROWS[0]),
        ("a load of what a bulk store has only read", ROWS[0, ::-1]),
    ],
)
def test_a_missing_wait_gives_a_wrong_result_without_checks(launch, case, right):
    assert (launch(case, False)[:128] != right).all()


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("case", FAULTY)
def test_a_deadlock_or_a_misuse_is_a_fault(launch, case, checked):
    with pytest.raises(ferrule.KernelFault, match=FAULTY[case][1]):
        launch(case, checked)


def test_a_phase_that_ends_before_all_of_its_copies_is_reported(launch):
    with pytest.raises(ferrule.KernelFault, match=r"copies more bytes than the mbarrier .* expects"):
        launch("unexpected", True)
