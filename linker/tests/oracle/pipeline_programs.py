"""Rings of stages that cp.async, bulk copies or a producer warp fill, and that threads, bulk stores or wgmma drain.

Each kernel is correct as it is written here. `@{right@wrong@wrong}` marks a place where one may be changed.
"""

import re
from random import Random

import numpy as np

from twins import TRUSTED

from .commands import link_what_links, proved_kernels, run_checked

KERNELS = 12
PRELUDE = r"""
#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define PTX(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory")
#define INIT(m, count) PTX("mbarrier.init.shared.b64 [%0], %1", "r"(SHARED(m)), "r"(count))
#define ARRIVE(m) PTX("mbarrier.arrive.shared.b64 _, [%0]", "r"(SHARED(m)))
#define EXPECT(m, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", "r"(SHARED(m)), "r"(bytes))
#define AWAIT(m, parity) for (int done = 0; !done;) asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(SHARED(m)), "r"(parity) : "memory")
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4", "r"(SHARED(to)), "l"(from))
#define COMMIT PTX("cp.async.commit_group")
#define COPIED(left) PTX("cp.async.wait_group %0", "n"(left))
#define ARRIVE_WHEN_COPIED(m) PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0]", "r"(SHARED(m)))
#define LOAD(to, from, bytes, m) PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3]", "r"(SHARED(to)), "l"(from), "n"(bytes), "r"(SHARED(m)))
#define STORE(to, from, bytes) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2", "l"(to), "r"(SHARED(from)), "n"(bytes))
#define COMMIT_STORES PTX("cp.async.bulk.commit_group")
#define READ_OUT(left) PTX("cp.async.bulk.wait_group.read %0", "n"(left))
#define FENCE PTX("fence.proxy.async")
#define SUMS "+r"(sum), "+r"(d.x), "+r"(d.y), "+r"(d.z)
#define PRODUCT(tile) asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1; wgmma.commit_group.sync.aligned;" : SUMS : "r"(0x01010101), "l"((__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 8ull << 16) : "memory")
#define MULTIPLIED(left) asm volatile("wgmma.wait_group.sync.aligned %4;" : SUMS : "n"(left) : "memory")
#define SYNC __syncthreads()
"""
HEAD = """
extern "C" __global__ void NAME(const int* all_x, int* all_y, int n) {
  __shared__ __align__(128) int s[S][T];
  __shared__ unsigned long long full[S], empty[S];
  const int t = threadIdx.x;
  const int* x = all_x + blockIdx.x * n * T;
  int* y = all_y + blockIdx.x * (n + 1) * T;
  int sum = 0;
  int3 d = {};
"""
CONTRACT = """
kernel NAME(all_x: read i32[rows, n, T] align 16, all_y: write i32[rows, n + 1, T] align 16, n: i32)
  block THREADS
  grid rows
  requires rows <= 1024 && n <= 1024
"""
STAGE = "@{i % S@(i + 1) % S@0}"
PARITY = "@{i / S % 2@(i / S + 1) % 2@i % 2@0}"
BYTES = "@{4 * T@4 * T - 16@4 * T + 16@2 * T}"
SYNC = "@{SYNC@@__syncwarp()};"


def groups_of_copies(random):
    fetch = "if (i + S - 1 < n) COPY(s[@{(i + S - 1) % S@i % S}] + t, x + (i + S - 1) * T + t); @{COMMIT@};"
    use = f"sum += s[{STAGE}][PEER];"
    step = random.choice(
        [
            f"COPIED(@{{S - 2@S - 1@0}}); {SYNC} {fetch} {use}",
            f"{fetch} COPIED(@{{S - 1@S@0}}); {SYNC} {use} {SYNC}",
        ]
    )
    return f"""
  for (int i = 0; i < S - 1; ++i) {{ if (i < n) COPY(s[i] + t, x + i * T + t); @{{COMMIT@if (i < n) COMMIT}}; }}
  for (int i = 0; i < n; ++i) {{ {step} }}
  y[t] = sum;"""


def bulk_loads(random):
    use = random.choice([f"sum += s[{STAGE}][PEER];", f"PRODUCT(s[{STAGE}]); MULTIPLIED(@{{0@1}});"])
    return f"""
  if (t < S) INIT(full + t, @{{1@2}});
  FENCE; {SYNC}
  for (int i = 0; t == 0 && i < S && i < n; ++i) {{ EXPECT(full + i, {BYTES}); LOAD(s[i], x + i * T, 4 * T, full + i); }}
  for (int i = 0; i < n; ++i) {{
    AWAIT(full + {STAGE}, {PARITY});
    {use} FENCE; {SYNC}
    if (t == 0 && @{{i + S < n@i + S + 1 < n@i + S <= n}}) {{
      EXPECT(full + i % S, {BYTES}); LOAD(s[{STAGE}], x + (i + S) * T, 4 * T, full + {STAGE});
    }}
  }}
  {"MULTIPLIED(0);" * ("PRODUCT" in use)} y[t] = sum;"""


def producer_warp(random):
    each = "for (int j = t - T; j < T; j += 32)"
    arrivals, fill = random.choice(
        [
            (32, f"{each} s[{STAGE}][j] = x[i * T + j]; ARRIVE(full + {STAGE});"),
            (1, f"{each} s[{STAGE}][j] = x[i * T + j]; @{{__syncwarp()@}}; if (t == T) ARRIVE(full + i % S);"),
            (32, f"{each} COPY(s[{STAGE}] + j, x + i * T + j); @{{ARRIVE_WHEN_COPIED@ARRIVE}}(full + i % S);"),
            (32, f"{each} COPY(s[i % S] + j, x + i * T + j); COMMIT; COPIED(@{{0@1}}); ARRIVE(full + i % S);"),
            (1, f"if (t == T) {{ EXPECT(full + i % S, {BYTES}); LOAD(s[{STAGE}], x + i * T, 4 * T, full + i % S); }}"),
        ]
    )
    leavers, leave = random.choice(
        [("T", f"ARRIVE(empty + {STAGE})"), ("T / 32", "@{__syncwarp()@}; if (t % 32 == 0) ARRIVE(empty + i % S)")]
    )
    # Lanes that only wait could fall a whole phase behind the one that issues the copies.
    producers = "t == T" if "LOAD" in fill else "t >= T"
    wait = random.choice(
        [
            "if (@{i >= S@i > S@false}) AWAIT(empty + i % S, @{(i / S - 1) % 2@i / S % 2});",
            f"AWAIT(empty + i % S, 1 ^ {PARITY});",
        ]
    )
    return f"""
  if (t < S) {{ INIT(full + t, @{{{arrivals}@{arrivals} + 1@16}}); INIT(empty + t, @{{{leavers}@{leavers} / 2@{leavers} + 1}}); }}
  FENCE; {SYNC}
  if ({producers}) {{
    for (int i = 0; i < @{{n@n - 1}}; ++i) {{ {wait} {fill} }}
  }} else if (t < T) {{
    for (int i = 0; i < n; ++i) {{
      AWAIT(full + {STAGE}, {PARITY});
      @{{@LEAVE; }}sum += s[i % S][PEER]; FENCE;
      {leave};
    }}
    y[t] = sum;
  }}""".replace("LEAVE", "ARRIVE(empty + i % S)")


def bulk_stores(random):
    issuer = random.choice(["0", "T - 1"])
    return f"""
  for (int i = 0; i < n; ++i) {{
    if (t == @{{{issuer}@1}}) READ_OUT(@{{S - 1@S@0}});
    {SYNC}
    s[{STAGE}][PEER] = x[i * T + t];
    @{{FENCE@}}; {SYNC}
    if (t == {issuer}) {{ STORE(y + @{{i@i / 2@(i + 2)}} * T, s[i % S], @{{4 * T@4 * T + 16@2 * T}}); @{{COMMIT_STORES@}}; }}
  }}
  PTX("cp.async.bulk.wait_group 0");"""


def products(random):
    return f"""
  for (int i = 0; i < n; ++i) {{
    s[{STAGE}][PEER] = x[i * T + t];
    @{{FENCE@}}; {SYNC}
    PRODUCT(s[i % S]);
    MULTIPLIED(@{{S - 1@S@0}}); {SYNC}
  }}
  MULTIPLIED(0); y[t] = sum;"""


def generate(random, name, is_changed):
    """The source, and the contract."""
    family = random.choice([groups_of_copies, bulk_loads, producer_warp, producer_warp, bulk_stores, products])
    parts = re.split(r"@\{(.*?)\}", family(random))
    changed = random.randrange(1, len(parts), 2) if is_changed else None
    for index in range(1, len(parts), 2):
        right, *wrong = parts[index].split("@")
        parts[index] = random.choice(wrong) if index == changed else right
    body = "".join(parts)
    width = 128 if "PRODUCT" in body else random.choice([64, 128])
    words = {"NAME": name, "S": random.choice([2, 3, 4]), "T": width, "THREADS": width + 32 * (family is producer_warp)}
    words["PEER"] = random.choice(["t", f"{width - 1} - t", "t ^ 1", f"(t + 32) % {width}"])
    fill_in = lambda text: re.sub(rf"\b({'|'.join(words)})\b", lambda word: str(words[word[1]]), text)  # noqa: E731
    return fill_in(f"{HEAD}{body}\n}}\n"), fill_in(CONTRACT)


def first_fault(bench, name, contract):
    """With too few steps to fill the ring, and enough to go round it more than twice."""
    width = int(re.search(r"n, (\d+)\]", contract)[1])
    for steps in (1, 3, 10):
        x = np.random.default_rng(steps).integers(1, 1 << 20, (2, steps, width), np.int32)
        errors, _ = run_checked(bench, name, {"all_x": x})
        if errors:
            return f"with n = {steps}: {errors}"
    return ""


def check(bench, seed):
    random = Random(seed)
    kernels = {f"k{number}": generate(random, f"k{number}", number % 3 != 0) for number in range(KERNELS)}
    correct = set(list(kernels)[::3])

    def write(names, clauses=""):
        sources, contracts = zip(*(kernels[name] for name in names), strict=True)
        return bench.write("k.cu", "".join(sources), PRELUDE), bench.contract(
            "".join(each + clauses for each in contracts)
        )

    refused = link_what_links(bench, kernels, write, "sm_90a")
    for name, errors in refused.items():
        assert name not in correct, f"a correct kernel is refused:{kernels[name][0]}{errors}"
    proved = proved_kernels(bench)
    for name in sorted(correct | set(proved)):
        fault = first_fault(bench, name, kernels[name][1])
        is_unclaimed = name not in correct and proved[name]["verdicts"]["initialisation"]["verdict"] != "proved"
        assert not fault or (is_unclaimed and "which nothing had written" in fault), f"{kernels[name][0]}{fault}"

    assert not refused or not link_what_links(bench, refused, lambda names: write(names, TRUSTED), "sm_90a")
    for name, errors in refused.items():
        assert first_fault(bench, name, kernels[name][1]), f"refused, but it runs well:{kernels[name][0]}{errors}"
    return len(proved)
