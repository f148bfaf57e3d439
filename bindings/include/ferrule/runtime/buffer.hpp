// Arrays that own their memory.
#pragma once

#include "view.hpp"

#include <vector>

namespace ferrule::inline v1 {

/// Memory on a stream's device, which starts as zeros. It is freed in that stream's order, and after Ferrule's launches
/// and copies on other streams that use it, so it may go out of scope while they run. A borrowed stream must outlive
/// it.
template <class T, int Rank = 1> class Buffer {
public:
  Buffer(Stream stream, Indices<Rank> extents) : stream_(std::move(stream)), view_(allocate(stream_, extents)) {}

  /// With a copy of a container's elements. If that is pinned, it must not change until the copy is done.
  template <internal::Container Source>
  Buffer(Stream stream, Indices<Rank> extents, const Source& source) : Buffer(std::move(stream), extents) {
    ferrule::copy(stream_, view_, source);
  }
  template <internal::Container Source>
    requires(Rank == 1)
  Buffer(Stream stream, const Source& source) : Buffer(std::move(stream), source.size(), source) {}

  // NOLINTNEXTLINE(performance-move-constructor-init): the empty one keeps a stream that can be used
  Buffer(Buffer&& other) noexcept : stream_(other.stream_), view_(std::exchange(other.view_, other.nothing())) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(stream_, other.stream_);
    std::swap(view_, other.view_);
    return *this;
  }
  ~Buffer() {
    if (data() != nullptr) ferrule_release(stream_.get(), data(), size() * sizeof(T));
  }

  View<T, Rank> view() { return view_; }
  View<const T, Rank> view() const { return view_; }

  template <class As>
    requires internal::LendsAs<T, As>
  operator View<As, Rank>() {
    return view_;
  }
  template <class As>
    requires internal::LendsAs<const T, As>
  operator View<As, Rank>() const {
    return view_;
  }

  T* data() { return view_.data(); }
  const T* data() const { return view_.data(); }
  int64_t size() const { return view_.size(); }
  const std::array<int64_t, Rank>& extents() const { return view_.extents(); }
  const Stream& stream() const { return stream_; }

  /// Waits for the elements, and throws a Fault if a kernel has faulted.
  std::vector<T> to_vector() const {
    // A copy to such memory waits too, but meanwhile keeps other threads from this stream.
    stream_.synchronize();
    // A std::vector<bool> holds bits.
    std::vector<std::conditional_t<std::is_same_v<T, bool>, char, T>> elements(size());
    internal::check(ferrule_copy(stream_.get(), elements.data(), data(), size() * sizeof(T)));
    stream_.synchronize();
    if constexpr (std::is_same_v<T, bool>) {
      return {elements.begin(), elements.end()};
    } else {
      return elements;
    }
  }

private:
  static View<T, Rank> allocate(const Stream& stream, Indices<Rank> extents) {
    void* memory = nullptr;
    internal::check(ferrule_allocate(stream.get(), internal::count_bytes(extents, sizeof(T)), &memory));
    return {static_cast<T*>(memory), extents, stream.device()};
  }

  View<T, Rank> nothing() const { return {nullptr, std::array<int64_t, Rank>{}, stream_.device()}; }

  Stream stream_;
  View<T, Rank> view_;
};

template <internal::Container Source>
Buffer(Stream, const Source&) -> Buffer<std::remove_const_t<internal::ElementOf<const Source>>>;

/// Host memory that a copy can use while the host goes on. It starts as zeros. Freeing it waits for the device.
template <class T> class PinnedBuffer {
  static_assert(std::is_trivially_destructible_v<T>, "an array's elements must be plain data");

public:
  PinnedBuffer(Device device, Indices<1> size) : size_(size[0]), memory_(nullptr, {device.get()}) {
    void* memory = nullptr;
    internal::check(ferrule_allocate_pinned(device.get(), internal::count_bytes(size, sizeof(T)), &memory));
    memory_.reset(static_cast<T*>(memory));
  }

  T* data() { return memory_.get(); }
  const T* data() const { return memory_.get(); }
  int64_t size() const { return memory_ ? size_ : 0; }
  T& operator[](int64_t index) { return data()[index]; }
  const T& operator[](int64_t index) const { return data()[index]; }
  T* begin() { return data(); }
  T* end() { return data() + size(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }

private:
  struct Release {
    ferrule_device device;
    void operator()(T* memory) const { ferrule_release_pinned(device, memory); }
  };

  int64_t size_;
  std::unique_ptr<T, Release> memory_;
};

} // namespace ferrule::inline v1
