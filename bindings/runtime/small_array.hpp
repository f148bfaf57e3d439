// Working memory for one launch, which is on the stack for all but the largest kernels.
#pragma once

#include <array>
#include <memory>
#include <span>

namespace ferrule {

/// Its elements are default-initialised, which for plain ones means not at all.
template <class T, std::size_t InPlace = 48> class SmallArray {
public:
  explicit SmallArray(std::size_t size) : SmallArray(size, nullptr) {
    std::uninitialized_default_construct_n(data_, size);
    size_ = size;
  }
  /// Each element is `make(index)`.
  template <class Make> SmallArray(std::size_t size, Make make) : SmallArray(size, nullptr) {
    for (; size_ < size; ++size_) new (data_ + size_) T(make(size_));
  }
  ~SmallArray() {
    std::destroy_n(data_, size_);
    if (capacity_ > InPlace) std::allocator<T>().deallocate(data_, capacity_);
  }
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;

  std::size_t size() const { return size_; }
  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

private:
  SmallArray(std::size_t capacity, std::nullptr_t)
      : capacity_(capacity),
        data_(capacity <= InPlace ? reinterpret_cast<T*>(storage_.data()) : std::allocator<T>().allocate(capacity)) {}

  alignas(T) std::array<std::byte, sizeof(std::array<T, InPlace>)> storage_;
  std::size_t capacity_;
  std::size_t size_ = 0;
  T* data_;
};

} // namespace ferrule
