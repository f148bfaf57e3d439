"""Modules inside host programs: --header, --object and the CMake package, against an installation."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from workbench import DEVICE

EXAMPLE = Path(__file__).parents[2] / "docs/examples/cmake_project"
WARNINGS = "-Wall -Wextra -Wpedantic -Werror"

SCALE = """
FERRULE_KERNEL() void scale(float a, Slice<float> x, Disjoint<float> y) {
  FERRULE_REQUIRES(x.size() == y.size());
  if (auto slot = y.mine()) *slot = a * x[slot.index()] + OFFSET;
}
"""
CALL_SCALE = f"""
  const ferrule::Stream stream(ferrule::Device("{DEVICE}"));
  const ferrule::Buffer x(stream, std::vector<float>{{1, 2, 3}});
  ferrule::Buffer<float> y(stream, 3);
  app::scale(stream, 2, x, y);
  std::printf("%g\\n", y.to_vector()[2]);
"""


def embed(bench, *inputs, flags="--header app.hpp --object app.o"):
    bench.link(*inputs, flags)


def compile_cpp(bench, prefix, arguments, status=0):
    return bench.shell(f"g++ -std=c++20 {WARNINGS} -I{prefix}/include {arguments}", status).stderr


def runtime(prefix, kind="a"):
    return f"{prefix}/lib/libferrule.{kind} -Wl,-rpath,{prefix}/lib/ferrule,-rpath,{prefix}/lib"


def run_main(bench, prefix, body, objects="app.o", status=0):
    bench.write("main.cpp", f'#include "app.hpp"\n#include <cstdio>\nint main() {{{body}}}')
    compile_cpp(bench, prefix, f"main.cpp {objects} {runtime(prefix)} -o main")
    return bench.shell("./main", status).stdout


def test_a_cmake_project_makes_one_executable_and_follows_its_inputs(bench, prefix):
    source = shutil.copytree(EXAMPLE, bench.folder / "my project")
    bench.shell(
        f"cmake -S 'my project' -B build -G Ninja -DCMAKE_PREFIX_PATH={prefix} -DFERRULE_PYTHON={sys.executable}"
    )

    def check(gravity, drag):
        bench.shell("cmake --build build")
        height, speed = 100, 0
        for _ in range(10):
            speed += 0.1 * (drag * speed * speed / 2 - gravity)
            height += 0.1 * speed
        printed = bench.shell("build/simulate").stdout
        assert float(printed.split()[0]) == pytest.approx(2 * gravity * height + speed * speed, rel=1e-5)

    def edit(name, old, new):
        (source / name).write_text((source / name).read_text().replace(old, new))

    check(9.8, 0.5)
    assert "no work to do" in bench.shell("cmake --build build").stdout
    needed = re.findall(r"NEEDED +lib([\w+]+)", bench.shell("objdump -p build/simulate").stdout)
    # A build with sanitizers brings their runtime.
    assert set(needed) - {"clang_rt"} <= {"stdc++", "m", "gcc_s", "c", "dl", "pthread"}
    edit("body.hpp", "9.8F", "1.6F")
    check(1.6, 0.5)
    edit("drag.py", "-0.5", "-0.25")
    check(1.6, 0.25)


def test_a_cuda_project_with_conditional_definitions(bench, prefix):
    bench.write("k.simt.cpp", SCALE)
    bench.write("main.cu", f'#include "app.hpp"\n#include <cstdio>\nint main() {{{CALL_SCALE}}}')
    project = """
        cmake_minimum_required(VERSION 3.21)
        project(App CUDA)
        find_package(Ferrule 0.1 REQUIRED)
        ferrule_add_module(app k.simt.cpp STRICT DEFINITIONS "$<$<CONFIG:Release>:OFFSET=5>" "$<$<CONFIG:Debug>:OFFSET=9>")
        add_executable(main main.cu)
        target_link_libraries(main PRIVATE app)
    """
    bench.write("CMakeLists.txt", project)
    options = f"-DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_FLAGS={nvcc_libraries()}"
    bench.shell(f"cmake -B build -G Ninja -DCMAKE_PREFIX_PATH={prefix} {options}")
    bench.shell("cmake --build build")
    assert bench.shell("build/main").stdout == "11\n"


@pytest.mark.parametrize(
    "call",
    [
        "app::scale(stream, 2, doubles, y)",
        "app::scale(stream, 2, x, x)",
        "app::scale(stream, 2, x, matrix)",
        "app::scale(stream, 2, x.data(), y)",
        "app::scale(stream, x, y)",
        "app::repeat(stream, 1.5, y)",
    ],
)
def test_a_wrong_argument_does_not_compile(bench, prefix, call):
    embed(
        bench,
        bench.write("k.simt.cpp", SCALE + "FERRULE_KERNEL() void repeat(int n, Disjoint<float> y) {}"),
        "-DOFFSET=0",
    )
    heading = """#include "app.hpp"
    using ferrule::Buffer;
    void f(ferrule::Stream stream, const Buffer<float>& x, Buffer<float>& y, Buffer<double>& doubles, Buffer<float, 2>& matrix) {
      (void)doubles, (void)matrix, app::scale(stream, 2, x, y), app::repeat(stream, 1, y);
    """
    errors = compile_cpp(bench, prefix, "-fsyntax-only " + bench.write("bad.cpp", f"{heading}{call}; }}"), status=1)
    assert set(re.findall(r"^(\S+:\d+):\d+: error", errors, re.M)) == {"bad.cpp:5"}


def test_a_module_is_found_in_a_static_library_and_in_shared_objects_beside_its_namesake(bench, prefix):
    bench.write("k.simt.cpp", SCALE)
    for name, offset in (("first", 10), ("second", 20), ("third", 30)):
        bench.write(f"{name}/use.cpp", f'#include "app.hpp"\n#include <cstdio>\nvoid {name}() {{{CALL_SCALE}}}')
        embed(bench, f"k.simt.cpp -DOFFSET={offset}", flags=f"--header {name}/app.hpp --object {name}/app.o")
        compile_cpp(bench, prefix, f"-c -fPIC {name}/use.cpp -o {name}/use.o")
    bench.shell("ar rc libfirst.a first/use.o first/app.o")
    for name in ("second", "third"):
        compile_cpp(bench, prefix, f"-shared {name}/use.o {name}/app.o {runtime(prefix, 'so')} -o lib{name}.so")
    bench.write("main.cpp", "void first(), second(), third(); int main() { first(), second(), third(); }")
    compile_cpp(bench, prefix, f"main.cpp libfirst.a ./libsecond.so ./libthird.so {runtime(prefix, 'so')} -o main")
    assert bench.shell("./main").stdout.split() == ["16", "26", "36"]


def test_a_module_is_found_in_a_library_that_python_loads(bench, prefix):
    embed(bench, bench.write("k.simt.cpp", SCALE), "-DOFFSET=1")
    bench.write("use.cpp", f'#include "app.hpp"\n#include <cstdio>\nextern "C" void use() {{{CALL_SCALE}}}')
    compile_cpp(bench, prefix, f"-shared -fPIC use.cpp app.o {runtime(prefix)} -o use.so")
    assert bench.shell(f"""{sys.executable} -c 'import ctypes; ctypes.CDLL("./use.so").use()'""").stdout == "7\n"


def test_without_an_object_the_header_loads_the_file(bench, prefix):
    embed(bench, bench.write("k.simt.cpp", SCALE), "-DOFFSET=1", flags="--header app.hpp")
    early = "try { app::module(); } catch (const ferrule::Refusal& error) { std::puts(error.what()); }"
    printed = run_main(bench, prefix, f'{early} app::load("app.fer"); {CALL_SCALE}', objects="")
    assert printed == "error: call app::load with the module's file before a launch\n7\n"


def test_the_header_has_structs_optional_arrays_and_names_that_cpp_forbids(bench, prefix):
    bench.write(
        "k.cu",
        """
        struct __attribute__((packed)) Tight { char tag; int values[2][2]; };
        struct alignas(32) module { Tight tight; double weight; };
        extern "C" __global__ void load(module m, const int* extra, int n, double* out, int m2, _Float16* unused) {
          out[0] = m.weight + m.tight.tag + m.tight.values[1][0] + (extra ? extra[n - 1] : n) + m2;
        }
        """,
    )
    bench.contract(
        """
        struct Tight { tag: i8, values: i32[2, 2] } packed
        struct module { class: Tight, weight: f64 } align 32
        kernel load(new: module, on: read i32[kernel] optional, kernel: i32, a$b: write f64[errno], errno: i32, std: read f16[0])
          block 1
          grid 1
          trust bounds "ends a line \\\\"
        """
    )
    embed(bench, "k.cu app.contract")
    body = f"""
      const ferrule::Stream stream(ferrule::Device("{DEVICE}"));
      ferrule::Buffer<double> out(stream, 2);
      const ferrule::Buffer<ferrule::F16> none(stream, 0);
      const ferrule::Buffer extra(stream, std::vector{{5, 7000}});
      const app::module_ value{{.class_ = {{1, {{{{0, 0}}, {{20, 0}}}}}}, .weight = 0.5}};
      app::load(stream, value, std::nullopt, 300, out, none);
      std::printf("%g ", out.to_vector()[0]);
      app::load(stream, value, extra, ferrule::derived, out, none);
      std::printf("%g", out.to_vector()[0]);
    """
    assert run_main(bench, prefix, body) == "323.5 7023.5"


def test_the_header_leaves_libdevice_to_cudas_own(bench):
    embed(bench, bench.write("k.simt.cpp", SCALE), "-DOFFSET=tanhf(a)")
    assert "__nv_tanhf" in bench.bodies()
    assert "__nv_" not in (bench.folder / "app.hpp").read_text()


def test_a_c_program_launches_through_the_c_api(bench, prefix):
    embed(bench, bench.write("k.simt.cpp", SCALE), "-DOFFSET=0", flags="--object app.o")
    bench.write(
        "main.c",
        f"""
        #include <ferrule/ferrule.h>
        #include <stdio.h>
        extern const unsigned char ferrule_module_app[];
        extern const uint64_t ferrule_module_app_size;
        int main(void) {{
          ferrule_module* module; ferrule_kernel* kernel; ferrule_device device; ferrule_stream stream; void *x, *y;
          float numbers[2] = {{3, 4}};
          const int64_t extent = 2;
          if (ferrule_api_version() < FERRULE_API_VERSION || ferrule_device_named("{DEVICE}", &device) ||
              ferrule_module_decode(ferrule_module_app, ferrule_module_app_size, &module) ||
              ferrule_module_kernel(module, "scale", &kernel) || ferrule_stream_create(device, &stream) ||
              ferrule_allocate(stream, 8, &x) || ferrule_allocate(stream, 8, &y) || ferrule_copy(stream, x, numbers, 8)) return 1;
          const ferrule_argument arguments[] = {{
            {{.kind = FERRULE_REAL, .real = 2.5}},
            {{.kind = FERRULE_CONST_ARRAY, .type = FERRULE_F32, .rank = 1, .data = x, .extents = &extent}},
            {{.kind = FERRULE_ARRAY, .type = FERRULE_F32, .rank = 1, .data = y, .extents = &extent}}}};
          if (ferrule_launch(kernel, stream, arguments, 3, NULL) || ferrule_copy(stream, numbers, y, 8) ||
              ferrule_stream_synchronize(stream)) return 1;
          const ferrule_status status = ferrule_launch(kernel, stream, arguments, 2, NULL);
          printf("%g %d %s", numbers[1], status, ferrule_last_error());
          ferrule_module_free(module);
        }}
        """,
    )
    bench.shell(f"gcc -std=c11 {WARNINGS} -I{prefix}/include main.c app.o {runtime(prefix, 'so')} -o main")
    assert bench.shell("./main").stdout.startswith("10 1 error: cannot launch 'scale': 'y' is not given")


def nvcc_libraries():
    """NVIDIA's wheels keep them where their nvcc does not look."""
    return f"-L{Path(shutil.which('nvcc')).parents[1]}/lib"


def build_with_nvcc(bench, arguments):
    bench.shell(f"nvcc -std=c++20 -arch=sm_80 {nvcc_libraries()} {arguments} -o main")


def test_an_nvcc_program_launches_on_its_own_memory_streams_and_graphs(bench, prefix):
    embed(bench, bench.write("k.simt.cpp", SCALE), "-DOFFSET=0")
    bench.write(
        "main.cu",
        """
        #include "app.hpp"
        #include <thrust/device_vector.h>
        int main() {
          cudaStream_t stream;
          float* raw;
          if (cudaStreamCreate(&stream) != cudaSuccess || cudaMalloc(&raw, 4000) != cudaSuccess) return std::puts("no GPU"), 0;
          thrust::device_vector<float> numbers(1000, 1.5F);
          cudaGraph_t graph;
          cudaGraphExec_t ready;
          // The very first launch, which loads the code, is captured.
          cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
          app::scale(stream, 2, numbers, ferrule::View(raw, 1000));
          app::scale(stream, 3, ferrule::View(raw, 1000), numbers);
          if (cudaStreamEndCapture(stream, &graph) != cudaSuccess || cudaGraphInstantiate(&ready, graph) != cudaSuccess) return 1;
          for (int round = 0; round < 2; ++round) cudaGraphLaunch(ready, stream);
          app::scale(stream, 10, numbers, ferrule::View(raw, 1000));
          float last = 0;
          cudaMemcpyAsync(&last, raw + 999, 4, cudaMemcpyDeviceToHost, stream);
          cudaStreamSynchronize(stream);
          std::printf("%g\\n", last);
        }
        """,
    )
    build_with_nvcc(bench, f"-I{prefix}/include main.cu app.o {prefix}/lib/libferrule.a")
    assert bench.shell("./main").stdout in (["540\n", "no GPU\n"] if DEVICE == "cpu" else ["540\n"])


def test_a_plain_nvcc_kernel_calls_safe_device_functions(bench, prefix):
    bench.write(
        "safe.simt.cpp",
        """
        struct Range { float low, high; };
        FERRULE_DEVICE float lookup(Slice<float> table, int index, Range range) { return clamp(table[index], range.low, range.high); }
        extern "C" FERRULE_DEVICE f16 twice(f16 x) { return x + x; }
        """,
    )
    bench.ferrule("compile safe.simt.cpp -o safe.ptx --header safe.hpp")
    kernel = """
        #include "safe.hpp"
        __global__ void use(float* table) { table[0] = safe::lookup(table + 1, 3, 2, {0, 5}) + float(safe::twice(__half(table[1]))); }
    """
    bench.write(
        "main.cu",
        kernel
        + """
        #include <cstdio>
        int main() {
          float numbers[4] = {0, 1.25, 2, 9}, *table;
          if (cudaMalloc(&table, 16) != cudaSuccess) return std::puts("no GPU"), 0;
          cudaMemcpy(table, numbers, 16, cudaMemcpyDefault);
          use<<<1, 1>>>(table);
          cudaMemcpy(numbers, table, 16, cudaMemcpyDefault);
          std::printf("%g\\n", numbers[0]);
        }
        """,
    )
    build_with_nvcc(bench, "-rdc=true -dc safe.ptx")
    (bench.folder / "main").rename(bench.folder / "safe.o")
    build_with_nvcc(bench, "-rdc=true main.cu safe.o")
    assert bench.shell("./main").stdout in (["7.5\n", "no GPU\n"] if DEVICE == "cpu" else ["7.5\n"])

    # The same caller, where the CPU device can run it.
    bench.write("use.cu", kernel)
    bench.shell("nvcc -std=c++20 -arch=sm_80 -rdc=true -ptx use.cu")
    bench.link("use.ptx safe.ptx", bench.contract("kernel use(table: mut f32[4])\n  block 1\n  grid 1"))
    assert bench.run("use", "table", table=np.float32([0, 1.25, 2, 9]))[0] == 7.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--header app.fer", "is given for two outputs"),
        ("--object k.simt.cpp", "is an input"),
        ("--header offset.hpp", "is an input"),
        ("--header app.hpp --name class", "cannot be the name of a C++ namespace"),
    ],
)
def test_outputs_that_would_lose_something_are_refused(bench, flags, message):
    bench.write("offset.hpp", "#define OFFSET 0")
    assert message in bench.link(bench.write("k.simt.cpp", '#include "offset.hpp"' + SCALE), flags, status=2)
    assert (bench.folder / "offset.hpp").read_text() == "#define OFFSET 0"


def test_a_header_has_an_overload_for_each_variants_types(bench, prefix):
    bench.write(
        "k.cu",
        """
        template <class T, bool Has> __global__ void shift(T* y, const T* by, int n) {
          y[blockIdx.x * n + threadIdx.x] += Has ? by[threadIdx.x] : sizeof(T);
        }
        """,
    )
    contract = bench.contract("""
        kernel shift(y: mut T[rows..., n], by: read T[n] optional, n: i32)
          for (T, C) in (f32, "float"), (f64, "double")
          const HAS = present(by)
          from "shift<{C}, {HAS}>"
          block n
          grid rows
        """)
    embed(bench, "k.cu", contract)
    body = f"""
      const ferrule::Stream stream(ferrule::Device("{DEVICE}"));
      ferrule::Buffer<float, 3> narrow(stream, {{2, 2, 3}});
      ferrule::Buffer<double> wide(stream, 3), by(stream, std::vector<double>{{1, 2, 3}});
      app::shift(stream, narrow, std::nullopt);
      app::shift(stream, wide, std::nullopt);
      app::shift(stream, wide, by);
      std::printf("%g %g", narrow.to_vector()[11], wide.to_vector()[2]);
    """
    assert run_main(bench, prefix, body) == "4 11"
    bench.write("main.cpp", f'#include "app.hpp"\nint main() {{{body.replace("wide, by", "narrow, by")}}}')
    assert "no matching function" in compile_cpp(bench, prefix, "-fsyntax-only main.cpp", status=1)
