// One element that many threads update.
#pragma once

#include "core.hpp"

namespace ferrule::simt {

/// Whose atomics are ordered with each other. Block is for shared memory.
enum class MemoryScope : uint8_t { Block, Device, System };
enum class MemoryOrder : uint8_t { Relaxed, Acquire, Release, AcqRel, SeqCst };

namespace detail {

/// The text of an instruction, put together at compile time.
struct Assembly {
  char letters[96] = {};
  size_t length = 0;

  template <class... Parts> constexpr Assembly(Parts... parts) {
    const char* const texts[] = {parts...};
    for (const char* text : texts)
      while (*text != 0) letters[length++] = *text++;
  }
  constexpr const char* data() const { return letters; }
  constexpr size_t size() const { return length; }
};

constexpr const char* scope_suffixes[] = {".cta", ".gpu", ".sys"};
/// A sequentially consistent operation is a fence, and then one of these.
constexpr const char* order_suffixes[] = {".relaxed", ".acquire", ".release", ".acq_rel", ".acq_rel"};

enum class Operation : uint8_t { Load, Store, Exchange, Swap, Add, Min, Max, And, Or, Xor };
constexpr const char* operation_suffixes[] = {"", "", ".exch", ".cas", ".add", ".min", ".max", ".and", ".or", ".xor"};

template <class T> constexpr const char* type_suffix(Operation operation) {
  const bool is_wide = sizeof(T) == 8;
  if (operation < Operation::Add || operation > Operation::Max) return is_wide ? ".b64" : ".b32";
  if (__is_floating_point(T)) return is_wide ? ".f64" : ".f32";
  if (__is_signed(T) && operation != Operation::Add) return is_wide ? ".s64" : ".s32";
  return is_wide ? ".u64" : ".u32";
}

template <class T> constexpr Assembly spell(Operation operation, MemoryOrder order, MemoryScope scope) {
  const char* name = "atom";
  const char* operands = operation == Operation::Swap ? " %0, [%1], %2, %3;" : " %0, [%1], %2;";
  if (operation == Operation::Load || operation == Operation::Store) {
    const bool loads = operation == Operation::Load;
    name = loads ? "ld" : "st";
    operands = loads ? " %0, [%1];" : " [%1], %2;";
    if (order == MemoryOrder::SeqCst) order = loads ? MemoryOrder::Acquire : MemoryOrder::Release;
  }
  return {name,
          order_suffixes[int(order)],
          scope_suffixes[int(scope)],
          scope == MemoryScope::Block ? ".shared" : "",
          operation_suffixes[int(operation)],
          type_suffix<T>(operation),
          operands};
}

/// In PTX, because LLVM's own atomics lose their scope and order on this target.
template <Operation Op, MemoryOrder Order, MemoryScope Scope, class T> T atomically(T* element, T a = T(), T b = T()) {
  using Bits = Choose<sizeof(T) == 8, uint64_t, uint32_t>;
  using Address = Choose<Scope == MemoryScope::Block, __attribute__((address_space(3))) T*, T*>;
  if constexpr (Order == MemoryOrder::SeqCst) {
    asm volatile((Assembly("fence.sc", scope_suffixes[int(Scope)], ";"))::: "memory");
  }
  Bits old = 0;
  asm volatile((spell<T>(Op, Order, Scope))
               : (Assembly(sizeof(T) == 8 ? "+l" : "+r"))(old)
               : "l"((Address)element), (Assembly(sizeof(T) == 8 ? "l" : "r"))(__builtin_bit_cast(Bits, a)),
                 (Assembly(sizeof(T) == 8 ? "l" : "r"))(__builtin_bit_cast(Bits, b))
               : "memory");
  return __builtin_bit_cast(T, old);
}

} // namespace detail

/// Orders this thread's atomics before it with those after it.
template <MemoryScope Scope = MemoryScope::Device> void memory_fence() {
  asm volatile((detail::Assembly("fence.sc", detail::scope_suffixes[int(Scope)], ";"))::: "memory");
}

namespace types {

/// The updates return the value that they replaced. Each operation is relaxed unless it is told otherwise:
/// `flag[0].store<MemoryOrder::Release>(1)`.
template <class T, MemoryScope Scope> class AtomicElement {
  static_assert(__is_arithmetic(T) && (sizeof(T) == 4 || sizeof(T) == 8), "atomics work on 32-bit and 64-bit numbers");
  using enum detail::Operation;
  using enum MemoryOrder;

public:
  FERRULE_RAW AtomicElement(T* address, bool is_valid) : address_(address), is_valid_(is_valid) {}
  AtomicElement(const AtomicElement&) = default;
  AtomicElement& operator=(const AtomicElement&) = delete;

  template <MemoryOrder Order = Relaxed> T load() const {
    static_assert(Order != Release && Order != AcqRel, "a load cannot release");
    return apply<Load, Order>();
  }
  template <MemoryOrder Order = Relaxed> void store(T value) const {
    static_assert(Order != Acquire && Order != AcqRel, "a store cannot acquire");
    apply<Store, Order>(value);
  }
  template <MemoryOrder Order = Relaxed> T exchange(T value) const { return apply<Exchange, Order>(value); }
  /// Stores `desired` if the element has the bits of `expected`.
  template <MemoryOrder Order = Relaxed> T compare_and_swap(T expected, T desired) const {
    return apply<Swap, Order>(expected, desired);
  }
  template <MemoryOrder Order = Relaxed> T fetch_add(T value) const { return apply<Add, Order>(value); }
  template <MemoryOrder Order = Relaxed> T fetch_sub(T value) const { return apply<Add, Order>(-value); }
  template <MemoryOrder Order = Relaxed> T fetch_min(T value) const { return keep<Min, Order>(value); }
  template <MemoryOrder Order = Relaxed> T fetch_max(T value) const { return keep<Max, Order>(value); }
  template <MemoryOrder Order = Relaxed> T fetch_and(T value) const { return apply<And, Order>(value | 0); }
  template <MemoryOrder Order = Relaxed> T fetch_or(T value) const { return apply<Or, Order>(value | 0); }
  template <MemoryOrder Order = Relaxed> T fetch_xor(T value) const { return apply<Xor, Order>(value | 0); }
  void operator+=(T value) const { fetch_add(value); }
  void operator-=(T value) const { fetch_sub(value); }

private:
  template <detail::Operation Op, MemoryOrder Order> T apply(T a = T(), T b = T()) const {
    return detail::atomically<Op, Order, Scope>(detail::guarded(address_, is_valid_), a, b);
  }

  /// PTX has no atomic minimum or maximum of floats.
  template <detail::Operation Op, MemoryOrder Order> T keep(T value) const {
    if constexpr (__is_integral(T)) {
      return apply<Op, Order>(value);
    } else {
      using Bits = detail::Choose<sizeof(T) == 8, uint64_t, uint32_t>;
      for (T seen = load();;) {
        const T found = compare_and_swap<Order>(seen, Op == Min ? simt::min(seen, value) : simt::max(seen, value));
        if (__builtin_bit_cast(Bits, found) == __builtin_bit_cast(Bits, seen)) return found;
        seen = found;
      }
    }
  }

  T* address_;
  bool is_valid_;
};

} // namespace types
} // namespace ferrule::simt
