"""Safe SIMT code whose threads share elements: by atomics, at computed indices, by asynchronous copies, and in clusters."""

import re

import ml_dtypes
import numpy as np
import pytest

import ferrule
from launches import launch
from workbench import random

HEADER = "#include <ferrule/simt.hpp>\n"
CHOICE = re.compile(r"«(.*?)\|(.*?)»", re.S)


def link(bench, source, arch="sm_90", name="k"):
    bench.link(bench.write(f"{name}.simt.cpp", source, HEADER), "--strict --arch", arch)


def run(bench, kernel, result="y", **arguments):
    """Gives the same in a checked run, which reports races."""
    found = bench.run(kernel, result, **arguments)
    np.testing.assert_array_equal(bench.run(kernel, result, "--checked", **arguments), found)
    return found


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_fp8_rounds_to_even_and_saturates(bench, arch):
    source = """
        template <class T> FERRULE_KERNEL() void narrow(Slice<float> x, Disjoint<T, per_thread(4)> y) {
          FERRULE_REQUIRES(x.size() == y.size());
          if (auto cell = y.mine()) {
            const auto wide = x.load_or_zero<4>(cell.index());
            cell.store_inside(Pack<T, 4>{T(wide[0]), T(wide[1]), T(wide[2]), T(wide[3])}, 0);
          }
        }
        template <class T> FERRULE_KERNEL() void twice(Slice<T> x, Disjoint<float> y) {
          FERRULE_REQUIRES(x.size() == y.size());
          if (auto slot = y.mine()) *slot = 2 * x.template load_or_zero<8>(slot.index() & ~7)[slot.index() & 7];
        }
        template __global__ void narrow(Slice<float>, Disjoint<f8e4m3, per_thread(4)>);
        template __global__ void narrow(Slice<float>, Disjoint<f8e5m2, per_thread(4)>);
        template __global__ void twice(Slice<f8e4m3>, Disjoint<float>);
        template __global__ void twice(Slice<f8e5m2>, Disjoint<float>);
    """
    link(bench, source, arch)
    app = ferrule.load(bench.folder / "app.fer")
    for kind in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        every = np.arange(256, dtype=np.uint8).view(kind)
        doubled = np.zeros(256, np.float32)
        launch(app.twice, every, doubled)
        np.testing.assert_array_equal(doubled, 2 * every.astype(np.float32))
        exact = np.unique(doubled[np.isfinite(doubled)]) / 2
        ties = (exact[1:] + exact[:-1]) / 2
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.float32([1e9, -np.inf, np.nan])])
        y = np.zeros(len(x), kind)
        launch(app.narrow, x, y)
        np.testing.assert_array_equal(y.astype(np.float32), x.clip(exact[0], exact[-1]).astype(kind).astype(np.float32))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_atomics_take_16_bits_and_vectors(bench, arch):
    source = """
        FERRULE_KERNEL(block(64), grid(2)) void count(Atomic<f16> y, Atomic<bf16> brain, Atomic<int16_t> most) {
          y[thread_index() % 3] += 1;
          brain[thread_index() % 3] += 1;
          most[thread_index() % 3].fetch_max(int16_t(global_index() - 200));
        }
        FERRULE_KERNEL(block(64), grid(2)) void add(Slice<float> x, Atomic2D<float> y, Atomic2D<f16> half, int start) {
          y.add(x.load<4>(4 * global_index()), thread_index() % 2, start);
          half.add(Pack<f16, 2>{1, 2}, thread_index() % 2, start);
        }
        FERRULE_KERNEL(block(64), grid(1)) void scatter(Slice<int> places, Atomic<int> y) {
          y.store(Pack<int, 2>{thread_index(), -thread_index()}, places[thread_index()]);
        }
    """
    link(bench, source, arch)
    assert ("red.relaxed.gpu.global.add.v4.f32" in bench.ferrule("inspect app.fer --ptx").stdout) == (arch == "sm_90")
    halves, brain, most = np.zeros(3, np.float16), np.zeros(3, ml_dtypes.bfloat16), np.full(3, -999, np.int16)
    launch(ferrule.load(bench.folder / "app.fer").count, halves, brain, most)
    assert (halves.tolist(), brain.tolist(), most.tolist()) == ([44, 42, 42], [44, 42, 42], [-73, -75, -74])

    x, zeros = (
        np.arange(512, dtype=np.float32),
        {"y": np.zeros((2, 8), np.float32), "half": np.zeros((2, 8), np.float16)},
    )
    for start in (4, 1):
        around = (0, 0), (start, 4 - start)
        np.testing.assert_array_equal(
            bench.run("add", x=x, start=start, **zeros), np.pad(x.reshape(-1, 2, 4).sum(0), around)
        )
        np.testing.assert_array_equal(
            bench.run("add", "half", x=x, start=start, **zeros), np.pad([[64, 128, 0, 0]] * 2, around)
        )
    assert "index 8 is out of bounds for extent 8" in bench.fault("add", x=x, start=5, **zeros)
    places = np.random.default_rng(0).permutation(64).astype(np.int32) * 3
    y = bench.run("scatter", places=places, y=np.zeros(192, np.int32))
    assert y[places].tolist() == (-y[places + 1]).tolist() == list(range(64))


def test_shared_memory_is_written_at_computed_indices(bench):
    source = """
        FERRULE_KERNEL(block(256)) void tree(Slice<int> x, Disjoint<int, per_block(1)> y) {
          const Shared<int, 256> sums;
          *sums.mine() = x[global_index()];
          for (int step = 128; step > 0; step /= 2) {
            sync_block();
            if (thread_index() < step) sums.span()[thread_index()] += sums[thread_index() + step];
          }
          sync_block();
          if (auto slot = y.mine().mine()) *slot = sums[0];
        }
        FERRULE_KERNEL(block(16, 16)) void swizzle(Disjoint2D<int> y) {
          FERRULE_REQUIRES(y.rows() == 16 && y.columns() == 16);
          const Shared<int, 16, 16> tile;
          sync_block();
          tile.span()(threadIdx.x, threadIdx.y ^ threadIdx.x) = *y.mine();
          sync_block();
          *y.mine() = tile(threadIdx.y, threadIdx.x ^ threadIdx.y);
        }
        FERRULE_KERNEL(block(64)) void rotate(Disjoint<int> y, int turns) {
          FERRULE_REQUIRES(y.size() == 64);
          const Shared<int, 2, 64> buffers;
          *buffers.mine() = *y.mine();
          for (int turn = 0; turn < turns; ++turn) {
            sync_block();
            buffers.span()(~turn & 1, (thread_index() + 1) % 64) = buffers(turn & 1, thread_index());
          }
          sync_block();
          *y.mine() = buffers(turns & 1, thread_index());
        }
    """
    link(bench, source)
    x = np.arange(512, dtype=np.int32)
    assert run(bench, "tree", x=x, y=np.zeros(2, np.int32)).tolist() == x.reshape(2, -1).sum(1).tolist()
    np.testing.assert_array_equal(run(bench, "swizzle", y=x[:256].reshape(16, 16)), x[:256].reshape(16, 16).T)
    np.testing.assert_array_equal(run(bench, "rotate", y=x[:64], turns=5), np.roll(x[:64], 5))


RING = """
    FERRULE_KERNEL(block(64)) void k(View2D<float> x, Disjoint<float, per_thread(4)> y) {
      FERRULE_REQUIRES(y.size() == 256 && x.rows() < 1000000);
      const Shared<float, 3, 256> ring;
      const int own = 4 * thread_index();
      const auto fetch = [&](unsigned row) {
        ring.copy_async<4>({row % 3, own}, x, {row, own});
        commit_copies();
      };
      sync_block();
      fetch(0), fetch(1);
      Pack<float, 4> sum{};
      for (unsigned row = 0; row < x.rows(); ++row) {
        wait_for_copies<1>();
        sync_block();
        fetch(row + 2);
        sum += ring.view().load<4>(row % 3, 252 - own);
      }
      y.mine().store(sum, 0);
    }
"""


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_asynchronous_copies_fill_a_ring_with_zeros_beyond_the_edges(bench, arch):
    link(bench, RING, arch)
    assert ("cp.async.cg.shared.global" in bench.ferrule("inspect app.fer --ptx").stdout) == (arch == "sm_90")
    for columns in (256, 131):
        x = random(7, columns).round()
        expected = np.pad(x.sum(0), (0, 256 - columns)).reshape(-1, 4)[::-1].ravel()
        np.testing.assert_array_equal(run(bench, "k", x=x), expected)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("wait_for_copies<1>()", "wait_for_copies<2>()"),
        ("fetch(row + 2)", "fetch(row + 3)"),
        ("commit_copies();", ""),
        ("sync_block();\n        fetch(row + 2)", "fetch(row + 2)"),
        ("sync_block();\n      fetch(0)", "fetch(0)"),
    ],
    ids=["short wait", "stage in use", "no commit", "no barrier", "while it is zeroed"],
)
def test_a_copy_that_may_race_is_refused_under_default_settings(bench, right, wrong):
    assert "race" in bench.refuse(bench.write("k.simt.cpp", RING.replace(right, wrong), HEADER))


def test_the_blocks_of_a_cluster_read_and_update_each_others_shared_memory(bench):
    source = """
        FERRULE_KERNEL(block(32), cluster(3)) void pass_on(Disjoint<int> y, int turns) {
          const Shared<int, 32> held;
          int value = y.mine() ? *y.mine() : -1;
          for (int turn = 0; turn < turns + cluster_index(); ++turn) {
            sync_cluster();
            *held.mine() = value;
            sync_cluster();
            value = held.view_in_block((cluster_rank() + 1) % cluster_size())[thread_index()];
          }
          if (auto slot = y.mine()) *slot = value;
        }
        FERRULE_KERNEL(block(64), grid(4), cluster(2)) void histogram(Slice<int> x, Atomic<int> y) {
          const Shared<int, 64> bins;
          sync_cluster();
          for (Index at = global_index(); at < x.size(); at += global_size()) bins.atomic_in_block(x[at] / 64)[x[at] % 64] += 1;
          sync_cluster();
          y[cluster_rank() * 64 + thread_index()] += bins[thread_index()];
        }
    """
    link(bench, source)
    y = np.arange(140, dtype=np.int32)
    first, second = np.pad(y, (0, 52), constant_values=-1).reshape(2, -1)
    np.testing.assert_array_equal(
        run(bench, "pass_on", y=y, turns=1), [*np.roll(first, -32), *np.roll(second, -64)][:140]
    )
    x = np.arange(1000, dtype=np.int32) ** 2 % 128
    np.testing.assert_array_equal(
        run(bench, "histogram", x=x, y=np.zeros(128, np.int32)), np.bincount(x, minlength=128)
    )
    assert "index 2 is out of bounds for extent 2" in bench.fault("histogram", x=x + 64, y=np.zeros(128, np.int32))
    assert "needs sm_90 or later" in bench.refuse("k.simt.cpp --arch sm_80")


def case(name, message, body, launch="block(64), cluster(2)", above=""):
    source = f"""{above}
        FERRULE_KERNEL({launch}) void k(Slice<int> x, Disjoint<int> y, int n) {{
          const Shared<int, 64> s;
          const int t = thread_index();
          int v = t;
          {body}
          if (auto slot = y.mine()) *slot = v;
        }}"""
    return pytest.param(source, message, id=name)


BETWEEN = "put sync_cluster() between"
READ = "v = s.view_in_block(1)[t];"
# fmt: off
MISUSES = [
    case("one-element", "race", "sync_block(); s.span()[«t / 2|63 - t»] = t; sync_block(); v = s[t];", "block(64)"),
    case("index-from-data", "race", "sync_block(); s.«span()[x[t]] = t|atomic()[x[t]].store(t)»; sync_block(); v = s[t];", "block(64)"),
    case("read-meanwhile", "race", "sync_block(); s.span()[t] = n; «|sync_block();» v = s[63 - t];", "block(64)"),
    case("atomic-meanwhile", "race", "sync_block(); s.span()[t] = n; «|sync_block();» v = s.atomic()[0].fetch_add(1);", "block(64)"),
    case("lent", "cannot be passed to another input", "«lent(s.span());|»", "block(64)", 'extern "C" FERRULE_DEVICE void lent(Span<int> s);'),
    case("exported", "an exported function cannot use them", "", "block(64)", '«extern "C" FERRULE_DEVICE|inline» int f(int i) { Shared<int, 4> s; s.span()[i] = 1; sync_block(); return s[0]; }'),
    case("no-cluster", "only a kernel with a cluster", "sync_cluster();", "block(64)«|, cluster(2)»"),
    case("large-cluster", "from 1 to 16 blocks", "", "cluster(«17|16»)"),
    case("not-yet-zeroed", BETWEEN, "«sync_block|sync_cluster»();" + READ),
    case("written-meanwhile", BETWEEN, "sync_cluster();" + READ + "«sync_block|sync_cluster»(); *s.mine() = v; sync_block(); v = s[0];"),
    case("other-branch", BETWEEN, "sync_cluster(); if (cluster_rank() == 0) " + READ + "else «*s.mine() = n|v = s[0]»; sync_cluster(); v += s[1];"),
    case("next-iteration", BETWEEN, "for (int i = 0; i < n; ++i) { *s.mine() = v; sync_cluster();" + READ + "«|sync_cluster();» }"),
    case("narrow-atomic", BETWEEN, "sync_cluster(); s.atomic_in_block(0)[0] += 1; s.«atomic()|atomic_in_block(cluster_rank())»[0] += 1;"),
    case("read-while-updated", BETWEEN, "sync_cluster(); s.atomic_in_block(0)[0] += 1; «|sync_cluster();» v = s[0];"),
    case("some-blocks", "only some threads of a cluster", "if («block_index|cluster_index»() == n) sync_cluster();"),
    case("by-a-vote", "only some threads of a cluster", "if («block_any(x[t] > 0)|x.size() > 4») sync_cluster();"),
    case("bound-from-data", "only some threads of a cluster", "for (Index i = cluster_index(); i < «x[0]|x.size() / n»; i += cluster_count()) { *s.mine() = x[i]; sync_cluster();" + READ + "sync_cluster(); }"),
    case("changed-struct", "only some threads of a cluster", "", above="struct P { int n[4]; }; FERRULE_KERNEL(cluster(2)) void f(P p, int i) { «p.n[i] = cluster_rank();|» if (p.n[0] > 1) sync_cluster(); }"),
    case("span-in-cluster", "cannot be proved in a kernel that has sync_cluster()", "s.span()[t] = n; «sync_cluster|sync_block»(); v = s[0]; printf(\"%d\", v);"),
    case("broken-cluster", "a grid of 3 blocks is no whole number of clusters of 2", "", "grid(«3|4»), cluster(2)"),
    case("early-return", "only some threads of a cluster", "«|sync_cluster();» if (cluster_rank() == 1) return; «sync_cluster();|»"),
]
# fmt: on


@pytest.mark.parametrize(("source", "message"), MISUSES)
def test_a_misuse_is_refused_and_its_twin_is_proved(bench, source, message):
    assert message in bench.refuse(bench.write("wrong.simt.cpp", CHOICE.sub(r"\1", source), HEADER), "--arch sm_90")
    link(bench, CHOICE.sub(r"\2", source))


def test_a_compiled_unit_has_been_proved(bench):
    source = """
        FERRULE_KERNEL(block(64)) void k(Disjoint<int> y) {
          const Shared<int, 64> s;
          sync_block();
          s.span()[thread_index() / SHARERS] = thread_index();
          sync_block();
          if (auto slot = y.mine()) *slot = s[63 - thread_index()];
        }
    """
    bench.write("k.simt.cpp", source, HEADER)
    for form in ("ptx", "bc"):
        assert "race" in bench.ferrule(f"compile k.simt.cpp -DSHARERS=2 -o k.{form}", status=1).stderr
        bench.ferrule(f"compile k.simt.cpp -DSHARERS=1 -o k.{form}")
        bench.link(f"k.{form} --strict")
        assert bench.run("k", y=np.zeros(64, np.int32)).tolist() == list(range(63, -1, -1))


def test_a_race_past_the_launch_limits_is_refused_too(bench):
    source = """
        extern "C" FERRULE_DEVICE int at(Slice<int> x, int i);
        FERRULE_KERNEL(block(64)) void k(Slice<int> x, Disjoint<int> y, int n) {
          const Shared<int, 64> s;
          sync_block();
          s.span()[n >= x.size() || n < 0 ? 0 : thread_index()] = thread_index() + (x[0] != 0 ? at(x, n) : 0);
          sync_block();
          if (auto slot = y.mine()) *slot = s[thread_index()];
        }
    """
    callee = bench.write("at.cu", 'extern "C" __device__ int at(const int* x, int size, int i) { return x[i]; }')
    contract = bench.contract("device at(x: read i32[size], size: i32, i: i32) -> i32")
    assert "race" in bench.refuse(bench.write("k.simt.cpp", source, HEADER), callee, contract)


@pytest.mark.parametrize("form", ["ptx", "bc"])
def test_a_compiled_unit_keeps_its_cluster(bench, form):
    source = """
        FERRULE_KERNEL(block(32), cluster(2)) void k(Disjoint<int> y) {
          const Shared<int, 32> s;
          *s.mine() = int(global_index());
          sync_cluster();
          if (auto slot = y.mine()) *slot = s.view_in_block(1 - cluster_rank())[thread_index()];
        }
    """
    bench.ferrule(f"compile {bench.write('k.simt.cpp', source, HEADER)} --arch sm_90 -o k.{form}")
    bench.link(f"k.{form} --strict --arch sm_90")
    assert bench.run("k", y=np.zeros(64, np.int32)).tolist() == [index ^ 32 for index in range(64)]
