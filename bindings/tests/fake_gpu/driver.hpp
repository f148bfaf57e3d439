// A fake of NVIDIA's driver, with two GPUs. It runs no kernel, but knows which work waits for which.
// They are A100s, unless $FAKE_GPU gives another compute capability and a block's shared memory: "86 101376".
#pragma once

#include <cstdint>

extern "C" {

/// A launch, a copy, a fill or a release.
struct FakeWork {
  void* stream;
  std::int64_t gpu;
  /// Of a launch: its first parameter. Otherwise the address that is written.
  std::uint64_t word;
  std::uint64_t shared;
};

/// Work is numbered from zero.
std::int64_t fake_last_work();
const FakeWork* fake_work(std::int64_t number);
bool fake_waits_for(std::int64_t later, std::int64_t earlier);

/// How many times the driver was asked for events, for waits on them, and to wait for a whole GPU.
std::int64_t fake_ordering_calls();
/// The calls that a real driver would have refused, crashed on, or ended a capture for.
std::int64_t fake_misuses();
/// The status of most calls from now on.
void fake_fail(int status);
/// Without it, launches are only counted, and allocate nothing.
void fake_keep_work(bool keeps);

/// How many modules were loaded, and whether that of a launch still is.
std::int64_t fake_modules();
bool fake_is_loaded(std::int64_t work);
/// What was loaded last, which is a cubin or the text of PTX, and the kernel that was asked for last.
const char* fake_last_image();
const char* fake_last_entry();
/// Of the last launch: its blocks along x, and those of a cluster or else zero.
unsigned fake_last_grid();
unsigned fake_last_cluster();

void* fake_create_stream(int gpu);
void fake_destroy_stream(void* stream);
void fake_set_capturing(void* stream, std::uint64_t capture);
void* fake_allocate(int gpu, std::uint64_t size);
/// Kinds of memory that the host reaches too.
void* fake_allocate_managed(std::uint64_t size);
void* fake_allocate_pinned(std::uint64_t size);
/// Virtual memory: a piece of 256 bytes for each letter. 'r' is mapped and starts a reservation, 'm' is mapped and goes
/// on with one, '-' is only reserved, and 'a' is an ordinary allocation.
void* fake_map_pieces(const char* pieces);
void fake_finish_all();
bool fake_is_finished(std::int64_t work);
/// A check fails in the kernel that this work launched, at this index.
void fake_fail_check(std::int64_t work, std::int64_t index);
/// As cudaDeviceReset.
void fake_reset(int gpu);
/// Whether the GPU's context is there, which it is not from a reset until it is retained again.
bool fake_is_active(int gpu);
/// Makes it one that the default stream waits for.
void fake_set_blocking(void* stream);
/// Work of the program's own.
std::int64_t fake_give_work(void* stream);
}
