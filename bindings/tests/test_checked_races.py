"""What a checked launch makes of fences, ordered atomics, named barriers and `cp.async`.

A racy kernel marks the lines that its error must name with `//!`.
"""

import re

import numpy as np
import pytest

import ferrule
from twins import TRUSTED

PRELUDE = r"""
#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define PTX(text) asm volatile(text ";" ::: "memory")
#define COPY(to, from) asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(SHARED(to)), "l"(from) : "memory")
#define COMMIT PTX("cp.async.commit_group")
#define WAIT(left) PTX("cp.async.wait_group " #left)
#define WAIT_ALL PTX("cp.async.wait_all")
#define LOAD(order, from) ({ int v; asm volatile("ld." order ".b32 %0, [%1];" : "=r"(v) : "l"(from) : "memory"); v; })
#define STORE(order, to, v) asm volatile("st." order ".b32 [%0], %1;" :: "l"(to), "r"(v) : "memory")
#define ADD(order, to) ({ int v; asm volatile("atom." order ".add.u32 %0, [%1], 1;" : "=r"(v) : "l"(to) : "memory"); v; })
#define SWAP(order, to, with) ({ int v; asm volatile("atom." order ".exch.b32 %0, [%1], " #with ";" : "=r"(v) : "l"(to) : "memory"); v; })
#define MATRIX(row) ({ int v; asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : "r"(SHARED(row)) : "memory"); v; })
"""
HEAD = """(const int* x, int* y, int* z) {
  __shared__ __align__(16) int s[256]; __shared__ volatile int ready;
  const int t = threadIdx.x, b = blockIdx.x, i = b * 64 + t; volatile int* flag = z;
"""
CONTRACT = "(x: read i32[256], y: mut i32[256], z: mut i32[16])\n  block 64\n  grid 4\n" + TRUSTED
X = np.arange(256, dtype=np.int32)
TOTAL = X.sum()


def message(release, publish, poll, acquire):
    """Block 0 hands x[5] to block 1."""
    return f"""
        if (i == 0) {{
          y[1] = x[5]; //!
          {release}; {publish};
        }}
        if (i == 64) {{
          while (!{poll}) {{}} {acquire};
          y[0] = y[1]; //!
        }}"""


def message_in_block(release, acquire):
    """Thread 63 hands x[5] to thread 0, which has to wait for it."""
    return f"""
        if (t == 0) ready = 0;
        __syncthreads();
        if (t == 63) {{
          s[0] = x[5]; //!
          {release}; ready = 1;
        }}
        if (t == 0) {{
          while (!ready) {{}} {acquire};
          y[b] = s[0]; //!
        }}"""


def last_block(release, ticket="atomicAdd(z, 1)"):
    return f"""
        y[i] = x[i]; //!
        {release};
        if (t == 0) s[0] = {ticket} == 3;
        __syncthreads();
        if (s[0] && t == 0) {{
          int sum = 0;
          _Pragma("nounroll") for (int j = 0; j < 256; ++j) sum += y[j]; //!
          z[1] = sum; z[0] = 0;
        }}"""


def locked(enter, leave):
    return f"""
        {enter};
        y[0] += x[i]; //!
        {leave};"""


def look_back(release):
    """Each block adds the totals of those before it, up to the first that has its own prefix. Odd ones never have."""
    return f"""
        if (t != 0) return;
        y[4 + b] = x[b + 1]; __threadfence(); flag[b] = 1;
        int sum = x[b + 1];
        _Pragma("nounroll") for (int j = b - 1, state; j >= 0; --j) {{
          while ((state = flag[j]) == 0) {{}}
          __threadfence();
          sum += y[state == 2 ? j : 4 + j]; //!
          if (state == 2) break;
        }}
        y[b] = sum; //!
        {release}; if (b % 2 == 0) flag[b] = 2;"""


def relay(middle):
    """From block 0 to block 2, through two threads of block 1."""
    return f"""
        if (i == 0) {{
          y[1] = x[5]; //!
          __threadfence(); flag[0] = 1;
        }}
        if (i == 64) {{ while (!flag[0]) {{}} __threadfence(); }}
        {middle};
        if (i == 127) {{ __threadfence(); flag[1] = 1; }}
        if (i == 128) {{
          while (!flag[1]) {{}} __threadfence();
          y[0] = y[1]; //!
        }}"""


def named_barrier(consumer):
    return f"""
        if (t < 32) {{
          s[t] = x[t]; //!
          PTX("bar.arrive 1, 64");
        }} else {{
          {consumer[0]};
          y[i] = s[t - 32]; //!
          {consumer[1]};
        }}"""


def pipeline(wait, after_reading="__syncthreads()"):
    """Sums x through two stages, each thread reading what another has copied."""
    return f"""
        int sum = 0;
        _Pragma("nounroll") for (int k = -1; k < 4; ++k) {{
          if (k < 3) COPY(s + (k + 1) % 2 * 64 + t, x + (k + 1) * 64 + t); //!
          COMMIT; {wait};
          if (k >= 0) sum += s[k % 2 * 64 + 63 - t]; //!
          {after_reading};
        }}
        atomicAdd(z + 1, b == 0 ? sum : 0);"""


FENCE, BLOCK_FENCE = "__threadfence()", "__threadfence_block()"
COMPILER_FENCE = 'asm volatile("" ::: "memory")'
LOCK, UNLOCK = "while (atomicCAS(z, 0, 1)) {}", "atomicExch(z, 0)"

# Each has the array and index of one result, and its value.
SOUND = {
    "a flag between two fences": (message(FENCE, "*flag = 1", "*flag", FENCE), "y", 0, 5),
    "a flag that atomics set and poll": (message(FENCE, "atomicOr(z, 1)", "atomicAdd(z, 0)", FENCE), "y", 0, 5),
    "a release store and an acquire load": (
        message("", 'STORE("release.gpu", z, 1)', 'LOAD("acquire.sys", z)', ""), "y", 0, 5),
    "relaxed polling and then an acquire load": (
        message('PTX("fence.acq_rel.gpu")', "*flag = 1", 'LOAD("relaxed.gpu", z)', 'LOAD("acquire.gpu", z)'), "y", 0, 5),
    "a wide flag that is polled by its half": (
        message(FENCE, "*(volatile long*)z = 1L << 32", "flag[1]", FENCE), "y", 0, 5),
    "a flag in a block, between block fences": (message_in_block(BLOCK_FENCE, BLOCK_FENCE), "y", 3, 5),
    "the last block, with a fence in each thread": (last_block(f"{FENCE}; __syncthreads()"), "z", 1, TOTAL),
    "the last block, with a fence after the barrier": (last_block(f"__syncthreads(); if (t == 0) {FENCE}"), "z", 1, TOTAL),
    "the last block, by acq_rel": (last_block("__syncthreads()", 'ADD("acq_rel.gpu", z)'), "z", 1, TOTAL),
    "a spin lock with fences": (locked(f"{LOCK} {FENCE}", f"{FENCE}; {UNLOCK}"), "y", 0, TOTAL),
    "a spin lock by acquire and release": (
        locked('while (SWAP("acquire.gpu", z, 1)) {}', 'SWAP("release.gpu", z, 0)'), "y", 0, TOTAL),
    "a decoupled look-back": (look_back(FENCE), "y", 3, 10),
    "a relay through a barrier": (relay("__syncthreads()"), "y", 0, 5),
    "a counter that its last user resets": ("if (atomicAdd(z, 1) == 255) { z[0] = 0; y[0] = 7; }", "y", 0, 7),
    "a named barrier": (named_barrier(('PTX("bar.sync 1, 64")', "")), "y", 37, 5),
    "half a warp that synchronises": (
        "if (t < 16) { s[t] = x[t]; __syncwarp(0xffff); y[i] = s[15 - t]; }", "y", 0, 15),
    "a copy that its own thread waits for": ("COPY(s + t, x + i); WAIT_ALL; y[i] = s[t];", "y", 200, 200),
    "a pipeline of two stages": (pipeline("WAIT(1); __syncthreads()"), "z", 1, TOTAL),
    "a matrix load after the wait": ("COPY(s + t, x + t); WAIT_ALL; __syncthreads(); y[i] = MATRIX(s + t % 8 * 4);", "y", 9, 9),
    "an early read whose value is not used": (
        "COPY(s + t, x + i); y[i] = *(volatile int*)(s + t) * x[0] + 3; WAIT_ALL;", "y", 1, 3),
    "two copies of the same bytes": ("COPY(s + t / 2, x + t / 2); WAIT_ALL; __syncthreads(); y[i] = s[t / 2];", "y", 9, 4),
    "two copies that clash and are overwritten": (
        "COPY(s + t, x + t); COPY(s + t, x + 64); WAIT_ALL; COPY(s + t, x + i); WAIT_ALL; y[i] = s[t];", "y", 99, 99),
}  # fmt: skip

RACY = {
    "a flag without the writer's fence": message("", "*flag = 1", "*flag", FENCE),
    "a flag without the reader's fence": message(FENCE, "*flag = 1", "*flag", COMPILER_FENCE),
    "a fence after the flag": message("", f"*flag = 1; {FENCE}", "*flag", FENCE),
    "a block fence before a flag for another block": message(BLOCK_FENCE, "*flag = 1", "*flag", FENCE),
    "a block fence after a flag from another block": message(FENCE, "*flag = 1", "*flag", BLOCK_FENCE),
    "a release store and a relaxed load": message("", 'STORE("release.gpu", z, 1)', 'LOAD("relaxed.gpu", z)', ""),
    "a relaxed store and an acquire load": message("", 'STORE("relaxed.gpu", z, 1)', 'LOAD("acquire.gpu", z)', ""),
    "a flag in a block, without fences": message_in_block(COMPILER_FENCE, COMPILER_FENCE),
    "the last block, without a fence": last_block("__syncthreads()"),
    "the last block, without a barrier": last_block(FENCE),
    "the last block, with a block fence": last_block(f"{BLOCK_FENCE}; __syncthreads()"),
    "a spin lock without its first fence": locked(LOCK, f"{FENCE}; {UNLOCK}"),
    "a spin lock without its second fence": locked(f"{LOCK} {FENCE}", UNLOCK),
    "a spin lock with block fences": locked(f"{LOCK} {BLOCK_FENCE}", f"{BLOCK_FENCE}; {UNLOCK}"),
    "a lock for each block, around data for all": locked(
        f"while (atomicCAS(z + b, 0, 1)) {{}} {FENCE}", f"{FENCE}; atomicExch(z + b, 0)"
    ),
    "a look-back that publishes its prefix without a fence": look_back(COMPILER_FENCE),
    "a relay without a barrier": relay(""),
    "a race beside a fence": f"s[t] = x[i]; //!\n {FENCE};\n y[i] = s[63 - t]; //!",
    "block-scope atomics in two blocks": "atomicAdd_block(z, 1); //!",
    "a read before a named barrier": named_barrier(("", 'PTX("bar.sync 1, 64")')),
    "halves of a warp that synchronise apart": """
        s[t] = x[t]; //!
        __syncwarp(t & 16 ? 0xffff0000 : 0xffff);
        y[i] = s[t ^ 16]; //!""",
    "a copy that is read before the wait": "COPY(s + t, x + i); //!\n y[i] = s[t]; //!\n WAIT_ALL;",
    "a copy that was never committed": "COPY(s + t, x + i); //!\n WAIT(0);\n y[i] = s[t]; //!",
    "a copy that is read as an index": "COPY(s + t, x + i); //!\n int j = s[t]; //!\n y[i] = x[j]; WAIT_ALL;",
    "a barrier before the wait": "COPY(s + t, x + i); //!\n __syncthreads(); WAIT_ALL;\n y[i] = s[63 - t]; //!",
    "a matrix load before the wait": "COPY(s + t, x + i); //!\n __syncthreads();\n y[i] = MATRIX(s + t % 8 * 4); //!",
    "a pipeline that waits for one group too few": pipeline("WAIT(2); __syncthreads()"),
    "a pipeline without a barrier after the wait": pipeline("WAIT(1)"),
    "a pipeline that refills a stage while it is read": pipeline("WAIT(1); __syncthreads()", ""),
    "a store to a pending copy's bytes": "COPY(s + t, x + i); //!\n s[t] = -1; //!\n WAIT_ALL; y[i] = s[t];",
    "two pending copies to one place": "COPY(s + t, x + t); //!\n COPY(s + t, x + 64); //!\n WAIT_ALL; y[i] = s[t];",
}


def kernel_name(case):
    return re.sub(r"\W+", "_", case)


BODIES = {case: sound[0] for case, sound in SOUND.items()} | RACY
SOURCE = PRELUDE + "".join(
    f'extern "C" __global__ void {kernel_name(case)}{HEAD}{body}\n}}\n' for case, body in BODIES.items()
)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("races")
    (folder / "k.cu").write_text(SOURCE)
    (folder / "k.contract").write_text("".join(f"kernel {kernel_name(case)}{CONTRACT}" for case in BODIES))
    module = ferrule.link([folder / "k.cu", folder / "k.contract"], arch=["sm_80"])

    def run(case):
        arrays = {"y": np.zeros(256, np.int32), "z": np.zeros(16, np.int32)}
        module[kernel_name(case)].on(checked=True)(X, **arrays)
        return arrays

    return run


@pytest.mark.parametrize("case", SOUND)
def test_a_kernel_that_synchronises_gives_its_result(launch, case):
    _, array, index, value = SOUND[case]
    assert launch(case)[array][index] == value


@pytest.mark.parametrize("case", RACY)
def test_a_race_is_reported_with_the_lines_of_both_accesses(launch, case):
    with pytest.raises(ferrule.KernelFault, match="has a race on") as raised:
        launch(case)
    named = [SOURCE.split("\n")[int(line) - 1] for line in re.findall(r"k\.cu:(\d+)", str(raised.value))]
    assert len(named) == 2 and set(named) <= set((HEAD + RACY[case]).split("\n")), raised.value
    assert all(line.endswith("//!") for line in named), raised.value
    assert len(set(named)) == RACY[case].count("//!"), raised.value


def test_an_early_read_says_that_the_copy_was_pending(launch):
    with pytest.raises(ferrule.KernelFault, match=r"the cp.async in thread \(0, 0, 0\) .* had not yet waited for it"):
        launch("a copy that is read before the wait")
