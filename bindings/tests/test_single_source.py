"""`ferrule build`: host code and safe kernels in one file."""

import os
import signal
from pathlib import Path

import pytest

from workbench import DEVICE

HOST = f"""#include <ferrule/host.hpp>
inline ferrule::Stream open_stream() {{ return ferrule::Stream(ferrule::Device("{DEVICE}")); }}
template <class T> void show(const ferrule::Buffer<T>& buffer) {{ for (T value : buffer.to_vector()) std::printf("%g ", double(value)); }}
"""


def build(bench, text, more="", status=0):
    return bench.ferrule(f"build {bench.write('app.simt.cpp', text, HOST)} {more} -o app", status).stderr


def run(bench, text, more=""):
    assert "warning" not in build(bench, text, more)
    return bench.shell("./app").stdout


def test_the_example_instantiates_a_template_with_a_capturing_lambda(bench):
    example = Path(__file__).parents[2] / "docs/examples/single_source/app.simt.cpp"
    assert bench.ferrule(f"build {example} --strict -o app").stderr == ""
    assert bench.shell("./app 3").stdout == "2998\n"


def test_each_launch_gets_its_own_instance(bench):
    text = """
        namespace ops {
        template <class T, class F> FERRULE_KERNEL() void update(Disjoint<T> y, F f) { if (auto slot = y.mine()) *slot = f(*slot, slot.index()); }
        }
        template <int Step> FERRULE_KERNEL() void add(Disjoint<int> y, int extra = 100) { if (auto slot = y.mine()) *slot += Step + extra; }
        static FERRULE_KERNEL() void negate(Disjoint<int> y) { if (auto slot = y.mine()) *slot = -*slot; }
        static FERRULE_KERNEL() void negate(Disjoint<double> y) { if (auto slot = y.mine()) *slot = -2 * *slot; }
        struct Affine { double a, b; double operator()(double x, Index) const { return a * x + b; } };
        int square(int x) { return x * x; }
        template <class T> void shift(ferrule::Buffer<T>& y, T by) { FERRULE_LAUNCH(ops::update)(y.stream(), y, [by](T x, Index) { return x + by; }); }
        int main() {
          const auto stream = open_stream();
          ferrule::Buffer<int> ints(stream, 3);
          ferrule::Buffer<double> reals(stream, 2);
          const int table[3] = {square(2), 5, 6};
          FERRULE_LAUNCH(ops::update)(stream, ints, [](int, Index i) { return square(i); });
          FERRULE_LAUNCH(ops::update)(stream, ints, [table](int x, Index i) { return x + table[i]; });
          FERRULE_LAUNCH(add<10>)(stream, ints);
          FERRULE_LAUNCH(add<20>)(stream, ints, 0);
          FERRULE_LAUNCH(negate)(stream, ints);
          shift(ints, 1);
          shift(reals, 0.5);
          FERRULE_LAUNCH(ops::update)(stream, reals, Affine{3, 1});
          FERRULE_LAUNCH(negate)(stream, reals);
          show(ints), show(reals);
        }
    """
    assert run(bench, text, "--strict") == "-133 -135 -139 -5 -5 "


def test_every_kind_of_parameter_crosses(bench):
    text = """
        FERRULE_KERNEL(block(32)) void rows(View2D<float> m, Disjoint<float, per_thread(2)> y, Atomic<int> count, f16 h, bool flag) {
          if (auto run = y.mine()) for (int i = 0; i < run.size(); ++i) run[i] = m(run.index() + i, 1) + h + flag, count[0] += 1;
        }
        FERRULE_KERNEL(block(4)) void sized(DynamicShared<float> fixed, DynamicShared<int> free, Disjoint<float> y) {
          FERRULE_REQUIRES(fixed.size() == 2 * y.size());
          if (auto slot = y.mine()) *slot = 100 * fixed.size() + free.size();
        }
        int main() {
          const auto stream = open_stream();
          const ferrule::Buffer<float, 2> m(stream, {3, 2}, std::vector<float>{0, 1, 2, 3, 4, 5});
          ferrule::Buffer<float> y(stream, 3);
          ferrule::Buffer<int> count(stream, 1);
          FERRULE_LAUNCH(rows)(stream, m, y, count, f16(0.5), true);
          show(y), show(count);
          FERRULE_LAUNCH(sized)(stream, ferrule::derived, 7, y.view().subview(0, 1));
          show(y);
          try { FERRULE_LAUNCH(sized)(stream, 9, 7, y); } catch (const ferrule::Refusal& error) { std::puts(error.what()); }
        }
    """
    assert run(bench, text).startswith("2.5 4.5 6.5 3 207 4.5 6.5 error: this kernel's FERRULE_REQUIRES sets the size")


def test_host_code_is_ordinary_cpp_beside_other_inputs(bench):
    bench.write("gelu.cu", 'extern "C" __device__ float halve(float x) { return x / 2; }')
    bench.write(
        "other.simt.cpp", "FERRULE_KERNEL() void fill(Disjoint<float> y, float v) { if (auto s = y.mine()) *s = v; }"
    )
    bench.write("plain.cpp", "int from_safe(); int from_plain() { return from_safe() + BONUS; }")
    text = """
        #include <algorithm>
        #include <cassert>
        #include <fstream>
        #include <iostream>
        #include <map>
        #include <thread>
        extern "C" FERRULE_DEVICE float halve(float x);
        FERRULE_KERNEL() void fill(Disjoint<float> y, float v);
        float on_device_only(float x) { return rsqrtf(x) + threadIdx.y; }
        float on_both(float x) { return std::sqrt(x); }
        FERRULE_KERNEL() void apply(Disjoint<float> y) { if (auto s = y.mine()) *s = halve(on_both(*s)) + on_device_only(*s); }

        std::map<std::string, int> table = {{"one", 1}};
        struct Shape { virtual ~Shape(); virtual int sides() const; };
        Shape::~Shape() { std::cout << "gone"; }
        int Shape::sides() const { static int calls = 0; return table.at("one") + ++calls; }
        __host__ int from_safe() { return std::make_unique<Shape>()->sides(); }
        int from_plain();
        int main() {
          const auto stream = open_stream();
          ferrule::Buffer<float> y(stream, 1);
          std::thread([&] { FERRULE_LAUNCH(fill)(stream, y, on_both(256)); }).join();
          FERRULE_LAUNCH(apply)(stream, y);
          show(y);
          ferrule::program_module().kernel("fill")(stream, y, from_plain());
          show(y);
          assert(y.size() == 1 && !isnan(1.0) && isfinite(abs(-0.5F)) && abs(-0.5) == 0.5);
          try { table.at("two"); } catch (const std::out_of_range&) { std::cout << "caught"; }
        }
    """
    assert run(bench, text, "gelu.cu other.simt.cpp plain.cpp -DBONUS=40 -lm") == "2.25 gone42 caught"


def test_launches_are_checked_and_faults_name_the_instance(bench):
    text = """
        template <class T> FERRULE_KERNEL() void pick(Slice<T> x, Disjoint<T> y, int8_t at) { if (auto s = y.mine()) *s = x[at]; }
        int main() {
          const auto stream = open_stream();
          ferrule::Buffer<int> x(stream, 2), y(stream, 2);
          for (const int at : {300, 2}) {
            try { FERRULE_LAUNCH(pick)(stream, x, y, at); stream.synchronize(); } catch (const ferrule::Error& error) { std::puts(error.what()); }
          }
          std::fflush(stdout);
          const Array<int, 2> local{};
          return local[x.size()];
        }
    """
    build(bench, text)
    done = bench.shell("./app", -signal.SIGABRT)
    assert "'at' must fit i8, but is given 300" in done.stdout
    assert "app.simt.cpp:4:" in done.stdout and "faulted: index 2 is out of bounds for extent 2" in done.stdout
    assert "index 2 is out of bounds for extent 2 on the host" in done.stderr


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("FERRULE_LAUNCH(apply)(stream, y, [&] { return local; })", "borrows or calls something"),
        ("FERRULE_LAUNCH(apply)(stream, y, [p = &local] { return *p; })", "borrows or calls something"),
        ("FERRULE_LAUNCH(apply)(stream, y, [] { return float(std::rand()); })", "rand"),
        ("FERRULE_LAUNCH(apply)(stream, y, [] { return global; })", "global"),
        ("FERRULE_LAUNCH(apply)(stream, std::as_const(y), [] { return 1.0F; })", "no matching function"),
        ("idle<<<1, 1>>>()", "FERRULE_LAUNCH"),
    ],
)
def test_a_launch_that_is_not_safe_is_refused(bench, statement, message):
    text = f"""
        template <class F> FERRULE_KERNEL() void apply(Disjoint<float> y, F f) {{ if (auto s = y.mine()) *s = f(); }}
        FERRULE_KERNEL(grid(1)) void idle() {{}}
        float global;
        int main() {{ const auto stream = open_stream(); ferrule::Buffer<float> y(stream, 1); float local = 1; {statement}; }}
    """
    assert message in build(bench, text, status=1)
    assert not (bench.folder / "app").exists()


def test_what_the_host_lacks_is_said(bench):
    assert "a program needs main()" in build(bench, "", status=1)
    done = bench.ferrule("build app.simt.cpp -o app", 2, env=os.environ | {"CXX": "no-such-compiler"})
    assert "set CXX to a C++ compiler" in done.stderr


def test_a_lambda_must_capture_the_same_on_both_sides(bench):
    text = """
        template <class F> FERRULE_KERNEL() void fill(Disjoint<int> y, F f) { if (auto s = y.mine()) *s = f(); }
        int main(int count, char**) {
          const auto stream = open_stream();
          ferrule::Buffer<int> y(stream, 2);
          int fast = count + 1, plain = count + 2;
          FERRULE_LAUNCH(fill)(stream, y, [=] {
        #ifdef __CUDA_ARCH__
            return fast;
        #else
            return plain;
        #endif
          });
        }
    """
    assert "'f' has other fields on the host than on the device" in build(bench, text, status=1)
