"""What safe kernels compute, and what becomes of a check that fails."""

import math
import re

import numpy as np
import pytest

from workbench import random

HEADER = "#include <ferrule/simt.hpp>\n"


def link(bench, source, *more):
    return bench.link(bench.write("k.simt.cpp", source, HEADER), *more, "--strict")


def each_element(bench, expression, above="", x="float", y="float", statements=""):
    """Links a kernel that stores `expression`, in terms of `v` and its index `i`, for each element of x."""
    link(
        bench,
        f"""{above}
FERRULE_KERNEL(block(64)) void k(Slice<{x}> x, Disjoint<{y}> y) {{
  FERRULE_REQUIRES(x.size() == y.size());
  const Index i = global_index();
  const {x} v = x.contains(i) ? x[i] : {x}();
  {statements}
  const {y} result = {expression};
  if (auto slot = y.mine()) *slot = result;
}}""",
    )


# The language


def test_ordinary_cpp_compiles_and_runs(bench):
    bench.write(
        "shapes.hpp", "template <class T> struct Point { T x, y; T dot(Point o) const { return x * o.x + y * o.y; } };"
    )
    above = """
#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <compare>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>
#include "shapes.hpp"
namespace geometry {
enum class Turn : std::uint8_t { Left, Right };
struct Named { int id = 7; auto operator<=>(const Named&) const = default; };
struct Vec : Point<float>, Named {
  Vec(float x, float y) : Point<float>{x, y} {}
  Vec& operator+=(const Vec& o) { x += o.x; this->y += o.y; return *this; }
  friend Vec operator*(float s, Vec v) { return {s * v.x, s * v.y}; }
  static constexpr float weights[3] = {1, 2, 3};
};
float sign(Turn turn) {
  switch (turn) {
  case Turn::Left: return -1;
  case Turn::Right: return 1;
  }
}
}
constexpr int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
consteval auto squares() { Array<int, 5> a{}; for (int n = 0; n < 5; ++n) a[n] = n * n; return a; }
constexpr auto table = squares();
template <class... Ts> auto total(Ts... values) { return (values + ...); }
float twice(float v) { return 2 * v; }
float apply(float (*f)(float), float v) { return f(v); }
struct Counter { int& count; ~Counter() { ++count; } };
struct Bits { unsigned low : 3, high : 5; };
std::pair<float, int> both(float v) { return {v, 2}; }
"""
    statements = """
  using namespace geometry;
  Vec a(v, 1);
  a += 2 * Vec(1, v);
  float sum = a.dot({1, 1}) + sign(i % 2 ? Turn::Right : Turn::Left) + Vec::weights[i % 3];
  constexpr int six = factorial(3);
  int count = 0;
  { Counter c{count}; }
  float grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
  for (auto& row : grid) for (float& cell : row) cell *= 2;
  auto [first, second] = both(v);
  auto add = [&sum, scale = 1.0f](auto value) mutable { sum += scale * value; };
  add(grid[i % 2][i % 3] + six + count + table[i % 5] + total(1, 2.0f) + apply(twice, first) + second);
  float low = 1, high = 0;
  std::swap(low, high);
  add(std::clamp(v, low, high) + std::exp(0.0f) + std::bit_cast<float>(0x3f800000) + (Named{1} < Named{2}));
  Bits bits{unsigned(i), 1};
  for (int step : Array{1, 2}) add(step * bits.low);
  do { if constexpr (std::is_signed_v<Index>) add(std::numeric_limits<std::uint8_t>::max()); } while (false);
  assert(sum == sum);
"""
    each_element(bench, "sum", above, statements=statements)
    x, i = random(100), np.arange(100)
    expected = (3 * x + 3) + (2 * (i % 2) - 1) + (i % 3 + 1) + 2 * (3 * (i % 2) + i % 3 + 1) + 7 + (i % 5) ** 2 + 3
    expected = expected + 2 * x + 2 + np.clip(x, 0, 1) + 3 + 3 * (i % 8) + 255
    np.testing.assert_allclose(bench.run("k", x=x), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("v + 1", [1, -(2**31), 1 - 2**31, 0, 34]),
        ("v + 1 > v", [1, 0, 1, 1, 1]),
        ("1 << v", [1, 0, 0, 0, 0]),
        ("-8 >> v", [-8, -1, -1, -1, -1]),
        ("v / (x[3] + 0)", [0, 1 - 2**31, -(2**31), 1, -33]),
        ("v % x[3]", [0, 0, 0, 0, 0]),
        ("__builtin_clz(v)", [32, 1, 0, 0, 26]),
        ("abs(v)", [0, 2**31 - 1, -(2**31), 1, 33]),
        ("[&] { int unset[4]; return unset[v & 3]; }()", [0] * 5),
        ("[&] { struct S { int a; S() {} }; return S().a; }()", [0] * 5),
        ("[&] { switch (v) { int skipped[2]; default: return skipped[v & 1]; } }()", [0] * 5),
    ],
)
def test_what_cpp_leaves_undefined_has_a_meaning(bench, expression, expected):
    each_element(bench, expression, x="int", y="int")
    assert bench.run("k", x=np.array([0, 2**31 - 1, -(2**31), -1, 33], np.int32)).tolist() == expected


def test_a_branch_that_the_checker_passes_over_is_not_compiled(bench):
    above = '# 1 "mine.h" 1 3\n#define WHEN if\n# 5 "k.simt.cpp" 2\nconstexpr int bit(int b) { return 1 << b; }'
    each_element(bench, "own", above, statements="float own = 1; WHEN (bit(32) == 0) (&own)[x.size() - 1] = 5;")
    assert bench.run("k", x=random(1)).tolist() == [1]


def test_maths_halves_and_printf(bench):
    expression = "f16(float(bf16(2.5f)) * sqrt(fabs(v)) + pow(v, 2) + erff(v) + __expf(0) + float(exp(0)) + abs(v) + lroundf(0.4f))"
    each_element(
        bench, expression, x="f16", y="f16", statements='if (i == 3) printf("%ld %s %.1f%%\\n", i, "is", 1.5f);'
    )
    x = random(70, dtype=np.float16)
    wide = x.astype(np.float64)
    expected = 2.5 * np.sqrt(abs(wide)) + wide**2 + np.vectorize(math.erf)(wide) + 2 + abs(wide)
    np.testing.assert_allclose(bench.run("k", x=x), expected, rtol=2e-3)
    assert bench.ferrule(bench.command("k", {"x": x})).stdout.startswith("3 is 1.5%\n")


def test_structs_cross_as_values_and_as_elements(bench):
    source = """
        struct Body { float mass; float position[3]; int64_t id; };
        struct Step { int8_t axis; double dt; };
        FERRULE_KERNEL() void k(Disjoint<Body> bodies, Step step) {
          if (auto body = bodies.mine()) body->position[step.axis] += step.dt * body->mass;
        }"""
    link(bench, source)
    bodies = np.ones(3, [("mass", "f4"), ("position", "f4", 3), ("id", "i8")])
    assert bench.run("k", "bodies", bodies=bodies, step="2,0.5")["position"].tolist() == [[1, 1, 1.5]] * 3
    assert "index 3 is out of bounds for extent 3" in bench.fault("k", bodies=bodies, step="3,0.5")


def test_kernel_templates_link_when_they_are_instantiated(bench):
    source = """
        template <class T, int Threads> FERRULE_KERNEL(block(Threads)) void fill(Disjoint<T> y, T value) {
          FERRULE_REQUIRES(y.size() == Threads + 1);
          if (auto slot = y.mine()) *slot = value * block_size();
        }
        template __global__ void fill<int, 32>(Disjoint<int>, int);"""
    link(bench, source)
    assert bench.run("fill", value=2).tolist() == [64] * 33


# Views


def test_views_have_rows_planes_strides_and_parts(bench):
    source = """
        float sum(StridedView<float> values) { float total = 0; for (float value : values) total += value; return total; }
        FERRULE_KERNEL() void k(View3D<float> x, Disjoint2D<float> y) {
          FERRULE_REQUIRES(y.rows() == x.planes() && y.columns() == x.columns());
          if (auto slot = y.mine()) {
            const View2D<float> plane = x[slot.row()].subview(1, x.rows() - 1);
            *slot = sum(plane.transposed()[slot.column()]) + x(slot.row(), 0, 0) + plane.subview<1>(1, 1)[0][0];
          }
        }"""
    link(bench, source)
    x = random(3, 4, 5)
    expected = x[:, 1:].sum(axis=1) + x[:, 0, :1] + x[:, 1, 1:2]
    np.testing.assert_allclose(bench.run("k", x=x), expected, atol=1e-5)


@pytest.mark.parametrize(("element", "lanes", "dtype"), [("float", 4, np.float32), ("f16", 8, np.float16)])
def test_packs_move_in_16_bytes_where_they_are_aligned_and_are_right_where_not(bench, element, lanes, dtype):
    source = f"""
        FERRULE_KERNEL() void k(Slice<{element}> x, Disjoint<{element}, per_thread({lanes})> y, int shift) {{
          FERRULE_REQUIRES(y.size() == x.size() && y.size() % {lanes} == 0);
          if (auto run = y.mine()) run.store(x.load_or_zero<{lanes}>(run.index() + shift) + x.load<{lanes}>(run.index()), 0);
        }}"""
    link(bench, source)
    assert "ld.global.nc.v4" in bench.final_ptx()
    assert "st.global.v4" in bench.final_ptx()
    x = random(40, dtype=dtype)
    for shift in (0, 3, -2):
        np.testing.assert_array_equal(bench.run("k", x=x, shift=shift), np.pad(x, 8)[8 + shift : 48 + shift] + x)


# Ownership


VISIT = """
template <class Cell> void visit(Cell cell) {
  if constexpr (requires { *cell; }) *cell += 1;
  else if constexpr (requires { cell.mine(); }) cell.for_each([](auto inner) { visit(inner); });
  else for (auto&& inner : cell) if constexpr (requires { inner.begin(); }) visit(inner); else inner += 1;
}
"""


@pytest.mark.parametrize("launch", ["block(64)", "block(8, 4, 2), grid(2, 3, 2)", "block(32, 3), grid(1)"])
@pytest.mark.parametrize(
    ("shape", "cuts"),
    [
        ((333,), ""),
        ((333,), "per_thread(7)"),
        ((333,), "per_block(100), per_warp(40), per_thread(3)"),
        ((333,), "per_block(whole)"),
        ((19, 70), ""),
        ((19, 70), "per_thread(1, whole)"),
        ((19, 70), "per_thread(whole, 1)"),
        ((19, 70), "per_warp(1, whole)"),
        ((19, 70), "per_block(4, whole)"),
        ((19, 70), "per_block(8, 24), per_thread(3, 5)"),
        ((19, 70), "per_warp(5, 9)"),
        ((5, 6, 41), ""),
        ((5, 6, 41), "per_block(2, whole, 16), per_thread(2, 2, 2)"),
    ],
)
def test_every_element_has_exactly_one_owner(bench, shape, cuts, launch):
    kind = "Disjoint" + ("" if len(shape) == 1 else f"{len(shape)}D")
    link(bench, f"{VISIT}FERRULE_KERNEL({launch}) void k({kind}<int{cuts and ', '}{cuts}> y) {{ visit(y); }}")
    assert (bench.run("k", y=np.zeros(shape, np.int32)) == 1).all()


@pytest.mark.parametrize("launch", ["block(64)", "block(8, 8)", "block(4, 4, 4)"])
def test_the_default_grid_covers_the_output_under_any_block(bench, launch):
    source = f"""
        FERRULE_KERNEL({launch}) void line(Disjoint<int> y) {{ if (auto slot = y.mine()) *slot += slot.index(); }}
        FERRULE_KERNEL({launch}) void plane(Disjoint2D<int> y) {{ if (auto slot = y.mine()) *slot += 21 * slot.row() + slot.column(); }}"""
    link(bench, source)
    assert bench.run("line", y=np.zeros(210, np.int32)).tolist() == list(range(210))
    assert bench.run("plane", y=np.zeros((10, 21), np.int32)).ravel().tolist() == list(range(210))


def test_a_copied_slot_or_a_changed_origin_still_reaches_only_its_own_element(bench):
    source = """
        FERRULE_KERNEL() void k(Disjoint<int> y) {
          auto slot = y.mine();
          auto copy = slot;
          static_cast<ferrule::simt::types::Origin<1>&>(copy) = {};
          if (slot) *slot += 1, *copy += 1, *y.mine() += copy.index() + 1;
        }"""
    link(bench, source)
    assert (bench.run("k", y=np.zeros(300, np.int32)) == 3).all()


def test_a_warp_works_on_its_own_row_together(bench):
    source = """
        FERRULE_KERNEL(block(128)) void k(Disjoint2D<float, per_warp(1, whole)> y) {
          const auto row = y.mine();
          if (!row) return;
          float sum = 0;
          for (auto slot : row.each()) sum += *slot;
          sum = warp_sum(sum);
          if (sum > 0 && warp_any(sum > 1)) for (auto slot : row.each()) *slot /= sum;
        }"""
    link(bench, source)
    y = abs(random(7, 75))
    np.testing.assert_allclose(bench.run("k", y=y), y / y.sum(axis=1, keepdims=True), rtol=1e-5)


# Threads together


def grouped(function, size):
    return lambda x: np.concatenate([np.broadcast_to(function(part), size) for part in x.reshape(-1, size)])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("warp_sum(v)", grouped(np.sum, 32)),
        ("warp_min(v) + warp_max(v)", grouped(lambda part: part.min() + part.max(), 32)),
        ("warp_scan(v)", grouped(np.cumsum, 32)),
        ("warp_shuffle(v, lane_index() + 1)", grouped(lambda part: np.roll(part, -1), 32)),
        ("warp_shuffle_up(v, 2)", grouped(lambda part: np.r_[part[:2], part[:-2]], 32)),
        ("warp_shuffle_down(v, 2)", grouped(lambda part: np.r_[part[2:], part[-2:]], 32)),
        ("warp_shuffle_up(v, 33) + warp_shuffle_down(v, -1) - warp_shuffle_xor(v, 34)", lambda x: x),
        ("warp_shuffle_xor(v, 31)", grouped(np.flip, 32)),
        ("__popc(warp_ballot(v > 0)) + warp_all(v > 0)", grouped(lambda part: (part > 0).sum(), 32)),
        ("block_sum(v)", grouped(np.sum, 64)),
        ("block_min(v) + block_max(v)", grouped(lambda part: part.min() + part.max(), 64)),
        ("block_scan(v)", grouped(np.cumsum, 64)),
        ("block_shuffle(v, 63 - thread_index())", grouped(np.flip, 64)),
        ("block_votes(v > 0) + block_any(v > 0) + block_all(v > 0)", grouped(lambda part: (part > 0).sum() + 1, 64)),
        ("block_reduce(v, [](long, long right) { return right; })", grouped(lambda part: part[-1], 64)),
        ("block_scan(v, [](long left, long) { return left; })", grouped(lambda part: part[0], 64)),
        (
            "block_sum(Array<short, 3>{1, short(v), 2})[1]",
            grouped(lambda part: part.astype(np.int16).sum(dtype=np.int16), 64),
        ),
    ],
)
def test_collectives_combine_in_the_order_of_the_threads(bench, expression, expected):
    each_element(bench, expression, x="long", y="long")
    x = np.random.default_rng(1).integers(-(2**40), 2**40, 192)
    np.testing.assert_array_equal(bench.run("k", x=x), expected(x))


def test_an_operator_cannot_write_to_what_other_threads_read(bench):
    expression = "block_reduce(M{1}, [](const M& a, const M& b) { b.count += a.count; return b; }).count"
    each_element(bench, expression, "struct M { mutable int count; };")
    assert bench.run("k", x=random(64)).tolist() == [64] * 64


def test_a_loop_with_barriers_may_depend_on_what_the_block_agreed_on(bench):
    statements = "float scaled = v; while (block_max(fabsf(scaled)) < sqrtf(100 + x.size())) scaled *= 2;"
    each_element(bench, "scaled", statements=statements)
    x = np.r_[np.ones(64), np.full(30, 5)].astype(np.float32)
    assert bench.run("k", x=x).tolist() == [16] * 64 + [20] * 30


def test_shared_memory_starts_as_zeros_and_dynamic_arrays_lie_apart(bench):
    source = """
        FERRULE_KERNEL(block(32), grid(3))
        void k(Slice<float> x, Disjoint<double, per_block(50)> y, DynamicShared<char> unused, DynamicShared<double> staged) {
          FERRULE_REQUIRES(staged.size() == x.size() && y.size() == 150);
          const Shared<float, 2, 3, 40> never_written;
          for (auto slot : staged.each()) *slot += x[slot.index()];
          unused.for_each([](auto slot) { *slot -= 1; });
          sync_block();
          for (auto slot : y.mine().each())
            *slot = staged[staged.size() - 1 - slot.index()] + unused[4] + never_written(1, 2, thread_index());
        }"""
    link(bench, source)
    x = random(9000)
    np.testing.assert_array_equal(bench.run("k", x=x, unused=5), x[::-1][:150].astype(np.float64) - 1)


def test_atomics_keep_their_scope_and_order(bench):
    source = """
        FERRULE_KERNEL() void k(Slice<int> x, Atomic<int> a, Atomic<double, MemoryScope::System> d, Atomic2D<uint64_t> w) {
          FERRULE_GRID(ceil_div(x.size(), 256));
          if (!x.contains(global_index())) return;
          const int v = x[global_index()];
          a[0].fetch_min(v), a[1].fetch_max<MemoryOrder::Release>(v), a[2].fetch_or(v), a[3].fetch_xor(v), a[4] -= v;
          for (int seen = a[5].load<MemoryOrder::Acquire>(), found; (found = a[5].compare_and_swap(seen, seen + 1)) != seen;) seen = found;
          d[0].fetch_add<MemoryOrder::SeqCst>(v), d[1].fetch_max(v);
          memory_fence();
          w(0, 1).store(7), w(1, 0).exchange(9);
        }"""
    link(bench, source)
    for text in (
        "atom.release.gpu.global.max.s32",
        "ld.acquire.gpu.global",
        "fence.sc.sys",
        "atom.acq_rel.sys.global.add.f64",
    ):
        assert text in bench.final_ptx()
    x = np.random.default_rng(2).integers(-1000, 1000, 300, np.int32)
    arrays = {"x": x, "a": np.zeros(6, np.int32), "d": np.zeros(2), "w": np.zeros((2, 2), np.uint64)}
    integers = [x.min(), x.max(), np.bitwise_or.reduce(x), np.bitwise_xor.reduce(x), -x.sum(), 300]
    assert bench.run("k", "a", **arrays).tolist() == integers
    assert bench.run("k", "d", **arrays).tolist() == [x.sum(), x.max()]
    assert bench.run("k", "w", **arrays).tolist() == [[0, 7], [9, 0]]


# Failed checks


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("float r = x[x.size()];", "index 3 is out of bounds for extent 3"),
        ("float r = x[-1];", "index -1 is out of bounds for extent 3"),
        ("float r = x[Index{1} << 61];", f"index {2**61} is out of bounds for extent 3"),
        ("int n = 2147483644 + int(x.size()); float r = n > 0 ? x[n + 1 + 0 * n] : 0;", "index -2147483648 is out"),
        ("*y.mine() = 1; float r = 0;", "is out of bounds for extent 3"),
        ("float a[2][3] = {}; a[1][x.size()] = 1; float r = a[0][0];", "index 3 is out of bounds for extent 3"),
        ("float a[2][3] = {}, r = 0; for (float& e : a[x.size() << 30]) r += e = 1;", "out of bounds for extent 2"),
        ("Array<float, 2> a{}; float r = 0; (i ? r : a[x.size() << 30]) = 1;", "out of bounds for extent 2"),
        ("float r = x.subview(2, 2)[0];", "a range that takes in index 3 is out of bounds for extent 3"),
        ("float r = x.load<4>(0)[0];", "a range that takes in index 3 is out of bounds for extent 3"),
        ("Shared<int, 4> s; sync_block(); s.atomic()[x.size() << 20] += 1; float r = 0;", "for extent 4"),
        ("float r = block_sum(i == 9 ? x[i] : 0); sync_block();", "index 9 is out of bounds for extent 3"),
        ("float r = block_shuffle(v, 64);", "index 64 is out of bounds for extent 64"),
        ("Index n = 0; while (x[n] != 5) ++n; float r = n;", "index 3 is out of bounds for extent 3"),
        ("float r = 0; for (bool done = false; !done; ++r) if (x[int(r)] == 5) done = true;", "index 3 is out"),
        ("float r = 0; while (x[int(r)] != 5) r += block_sum(1) / 64;", "index 3 is out of bounds"),
        ("float r = 0; while (!block_any(x[int(r) + i] > 5)) r += 64;", "is out of bounds for extent 3"),
        (
            "float r = [&] { for (int n = 0;; ++n) switch (int(x[n])) { case 5: return n; case 6: return -n; } }();",
            "index 3 is out",
        ),
        ("float r = 0; for (Index n = 0; n < 9 * x.size(); n += 9 / (x.size() - 3)) r += sinf(r);", "divided by zero"),
        (
            "struct P { Pack<float, 4> a, b; } ps[2] = {}; ps[i & 1].a[0] = v; P& p = ps[x.size() << 36]; p.b = p.a; float r = ps[1 - i % 2].b[0];",
            "for extent 2",
        ),
        ("float r = 1 / (x.size() - 3);", "an integer was divided by zero"),
        ('assert(v < 0 && "negative"); float r = 0;', "the assertion 'v < 0 && \"negative\"' failed"),
        (
            "auto f = [](Index n) { FERRULE_REQUIRES(n > 3); return n; }; float r = f(x.size());",
            "the requirement 'n > 3' is not met",
        ),
        (
            "enum class E { A }; float r = [](E e) { switch (e) { case E::A: return 1; } }(E(x.size()));",
            "a function ended without returning",
        ),
    ],
)
def test_a_failed_check_names_the_kernel_the_line_and_the_numbers(bench, statements, message):
    each_element(bench, "r", statements=statements)
    error = bench.fault("k", x=np.ones(3, np.float32))
    assert error.startswith("k.simt.cpp:6:")
    assert "error: kernel 'k' faulted: " in error
    assert message in error


def test_a_users_overload_does_not_replace_the_librarys_guard(bench):
    above = "enum class C {}; C* guard(C* address, bool, size_t) { return address; }"
    each_element(bench, "int(a[0])", above, statements="Array<C, 2> a{}; a.span()[x.size() << 36] = C{1};")
    assert "out of bounds for extent 2" in bench.fault("k", x=random(3))


def test_a_check_that_cannot_fail_is_proved_and_one_that_can_is_guarded(bench):
    each_element(bench, "v")
    assert set(bench.verdicts()["k"].values()) == {"proved"}
    assert "ferrule_fault" not in bench.final_ptx()
    each_element(bench, "x[i + 1]")
    verdict = bench.bodies()["k"]["verdicts"]["bounds"]
    assert (verdict["verdict"], verdict["location"]["line"]) == ("guarded", 7)


def test_requirements_are_checked_at_the_launch_in_exact_integers(bench):
    source = """
        FERRULE_KERNEL() void k(Slice<float> x, Disjoint<float> y, unsigned n) {
          const Index half = x.size() / 2;
          FERRULE_REQUIRES(half == y.size() && n - 1 < x.size());
          if (auto slot = y.mine()) *slot = x[n - 1];
        }"""
    link(bench, source)
    x = random(6)
    assert bench.run("k", x=x, n=6).tolist() == [x[5]] * 3
    assert "cannot launch 'k': it requires n - 1 < x_size" in bench.fault("k", x=x, n=7)
    assert "index 4294967295 is out of bounds for extent 6" in bench.fault("k", x=x, n=0)


# Unsafe blocks


def test_an_unsafe_block_admits_raw_cuda_and_is_trusted_at_its_line(bench):
    source = """
        int depth(const int* at, int n) { return n == 0 ? *at : 1 + depth(at, n - 1); }
        int raw(Slice<int> x) {
          int lane = 0;
          FERRULE_UNSAFE {
            __shared__ int count;
            count = 0;
            __syncthreads();
            atomicAdd(&count, 1);
            __syncthreads();
            asm("mov.u32 %0, %%laneid;" : "=r"(lane));
            lane += count + __shfl_sync(~0u, depth(x.data(), x[1]), 0);
          }
          return lane;
        }
        FERRULE_KERNEL(block(32)) void k(Slice<int> x, Disjoint<int> y) { FERRULE_REQUIRES(y.size() == 32); *y.mine() = raw(x); }
        FERRULE_KERNEL() void other(Disjoint<int> y) { if (auto slot = y.mine()) *slot = 1; }"""
    bench.link(bench.write("k.simt.cpp", source, HEADER))
    assert bench.run("k", x=np.array([100, 3], np.int32)).tolist() == list(range(135, 167))
    for name in ("access", "barriers", "bounds", "races"):
        verdict = bench.bodies()["k"]["verdicts"][name]
        assert (verdict["verdict"], verdict["reason"], verdict["location"]["line"]) == (
            "trusted",
            "it has an unsafe block",
            5,
        )
    assert set(bench.verdicts()["other"].values()) == {"proved"}
    assert "k.simt.cpp:5:3: bounds: it has an unsafe block" in bench.refuse("k.simt.cpp", "--strict")


def test_hundreds_of_checks_share_one_reporter(bench):
    reads = "".join(f"sum += x[at[{index}]];\n" for index in range(200))
    source = f"""#include <ferrule/simt.hpp>
        FERRULE_KERNEL() void many(Slice<float> x, Slice<int> at, Disjoint<float> y) {{ float sum = 0;
        {reads} if (auto slot = y.mine()) *slot = sum; }}"""
    bench.link(bench.write("many.simt.cpp", source), "--strict")
    assert bench.final_ptx().count("atom.") == 1
    arrays = {"x": np.float32([1, 2]), "at": np.arange(200, dtype=np.int32) % 2, "y": np.zeros(1, np.float32)}
    assert bench.run("many", **arrays).tolist() == [300]
    arrays["at"][150] = 5
    assert re.search(r"many.simt.cpp:153:.*'many' faulted: index 5 ", bench.fault("many", **arrays))
