"""CUDA C++ from projects that know nothing of Ferrule."""

import importlib.util
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import ferrule
from workbench import apply_kernel, elementwise, random

OPERATIONS = """
#include <cstdio>
#include <vector>
namespace ops { namespace detail {
enum class Mode { Twice, Half };
template <Mode M> __device__ float step(float x) { return M == Mode::Twice ? 2 * x : x / 2; }
template <class T, Mode M> static __global__ void scale(const T* x, T* y, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] = step<M>(x[i]);
}
} // namespace detail
__global__ void fill(float* y) { y[blockIdx.x] = 1; }
__global__ void fill(int* y) { y[blockIdx.x] = 2; }
__global__ void unwanted(float* y) { y[-1] = 0; }
void launch(std::vector<float>& x, cudaStream_t stream) {
  detail::scale<float, detail::Mode::Half><<<1, 32, 0, stream>>>(x.data(), x.data(), 1);
  fill<<<1, 1>>>(x.data());
  if (cudaGetLastError() != cudaSuccess) throw 1;
}
} // namespace ops
int main() { std::puts("host"); }
"""


@pytest.mark.parametrize("file", ["ops.cu", "ops.cuh"])
def test_a_file_exports_the_kernels_that_contracts_name(bench, file):
    contract = elementwise() + '  from "scale<float, Mode::Twice>"\n'
    contract += 'kernel fill(y: write T[n])\n  for T in f32, i32\n  from "ops::fill"\n  block 1\n  grid n\n'
    bench.link(bench.write(file, OPERATIONS), bench.contract(contract))
    assert sorted(bench.bodies()) == ["apply", "fill"]
    assert (bench.run("apply", x=(x := random(5))) == 2 * x).all()
    assert bench.run("fill", y=np.zeros(2, np.int32)).tolist() == [2, 2]
    assert bench.run("fill", y=np.zeros(2, np.float32)).tolist() == [1, 1]


def test_a_device_function_is_instantiated_for_another_input(bench):
    caller = bench.write("caller.cu", apply_kernel('extern "C" __device__ float halve(float);', "halve(x[i])"))
    contract = elementwise() + 'device halve(x: f32) -> f32\n  from "step<Mode::Half>"\n'
    contract += 'kernel fill(y: write i32[n])\n  from "fill(int*)"\n  block 1\n  grid n\n'
    bench.link(caller, bench.write("ops.cu", OPERATIONS), bench.contract(contract))
    assert (bench.run("apply", x=(x := random(5))) == x / 2).all()


def test_a_name_in_two_namespaces_must_be_qualified(bench):
    kernel = "template <int N> __global__ void k(int* y) { *y = N + %d; }"
    source = bench.write("k.cu", f"namespace a {{ {kernel % 10} }} namespace b {{ {kernel % 20} }}")
    contract = 'kernel k(y: write i32[1])\n  from "%sk<1>"\n  block 1\n  grid 1\n'
    assert "name its namespace" in bench.refuse(source, bench.contract(contract % ""))
    bench.link(source, bench.contract(contract % "b::"))
    assert bench.run("k") == 21


def test_the_standard_and_the_preprocessor_can_be_set(bench):
    bench.write("include/factor.h", "constexpr int concept = FACTOR;")
    source = bench.folder / bench.write("old.cu", apply_kernel('#include "factor.h"', "concept * x[i]"))
    inputs = [source, bench.folder / bench.contract(elementwise())]
    options = {"include_dirs": [bench.folder / "include"], "defines": {"FACTOR": 3}}
    with pytest.raises(ferrule.LinkError, match=r"factor\.h:1"):
        ferrule.link(inputs, std="c++20", **options)
    ferrule.link(inputs, std="c++17", **options).apply(x := random(4), y := np.zeros(4, np.float32))
    assert (y == 3 * x).all()
    assert ferrule.link(inputs, **options).describe()["functions"][0]["bodies"][0]["language"] == "CUDA C++ via nvcc"
    assert "c++17" in bench.link("old.cu --std c++42", status=2)


def test_an_extension_of_pytorch(bench):
    include = Path(importlib.util.find_spec("torch").origin).parent / "include"
    source = bench.write(
        "extension.cu",
        """
        #include <ATen/Dispatch.h>
        #include <ATen/core/Tensor.h>
        #include <c10/cuda/CUDAStream.h>
        #include <torch/library.h>

        namespace vendor {
        template <typename scalar_t> __global__ void square_kernel(const scalar_t* x, scalar_t* y, int n) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) y[i] = x[i] * x[i];
        }
        void square(const at::Tensor& x, at::Tensor& y) {
          TORCH_CHECK(x.is_cuda(), "a GPU, please");
          AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "square", [&] {
            square_kernel<<<1, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), 1);
          });
        }
        TORCH_LIBRARY(vendor, library) { library.def("square", &square); }
        } // namespace vendor
        """,
    )
    contract = elementwise("square", "T", "T")
    contract += '  for (T, C) in (f16, "at::Half"), (bf16, "at::BFloat16")\n  from "square_kernel<{C}>"\n'
    flags = f"-I {include} -I {sysconfig.get_path('include')} -D C10_CUDA_NO_CMAKE_CONFIGURE_FILE --arch sm_80"
    bench.link(source, bench.contract(contract), flags)
    assert list(bench.bodies()) == ["square"]
    assert (bench.run("square", x=(x := random(9, dtype=np.float16))) == x * x).all()
