// Built with --default-stream per-thread, and run beside the module of python_kernels.py.
#include <ferrule/runtime.hpp>

#include <cassert>

int main() {
  const ferrule::Module app = ferrule::Module::read("app.fer");
  const ferrule::Stream stream;
  const ferrule::PinnedBuffer<float> pinned(stream.device(), 4);
  const ferrule::Buffer<float> x(stream, std::vector<float>(4, 1));
  ferrule::Buffer<float> y(stream, 4);
  for (int round = 1; round <= 3; ++round) {
    int* flag = nullptr;
    float* managed = nullptr;
    cudaMalloc(&flag, sizeof(int));
    cudaMallocManaged(&managed, sizeof(float));
    *managed = 0;
    app.kernel("spin")(nullptr, ferrule::View(flag, 1), ferrule::View(managed, 1), 300'000);
    cudaStreamSynchronize(nullptr);
    assert(*managed == 1);

    app.kernel("saxpy")(stream, 1, x, y);
    assert(y.to_vector().back() == round);
    const ferrule::Stream fresh;
    ferrule::Buffer<float> z(fresh, 1);
    app.kernel("pick")(fresh, x, z, 4);
    const ferrule_status status = ferrule_stream_synchronize(fresh.get());
    assert(status == FERRULE_FAULTED);
    cudaDeviceReset();
  }
}
