// One element that many threads update.
#pragma once

#include "float8.hpp"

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
  if (sizeof(T) == 1) return ".b8";
  if (sizeof(T) == 2 && operation != Operation::Add) return ".b16";
  if (sizeof(T) == 2) return __is_same(T, f16) ? ".noftz.f16" : ".noftz.bf16";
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

template <class T>
using BitsOf =
    Choose<sizeof(T) == 8, uint64_t, Choose<sizeof(T) == 4, uint32_t, Choose<sizeof(T) == 2, uint16_t, uint8_t>>>;
/// What holds a T in inline PTX, which has no registers of one byte.
template <class T> using RegisterFor = Choose<sizeof(T) == 1, uint16_t, BitsOf<T>>;
template <class T> constexpr const char* constraint_for = sizeof(T) == 8 ? "l" : sizeof(T) == 4 ? "r" : "h";
template <class T> RegisterFor<T> in_register(T value) { return __builtin_bit_cast(BitsOf<T>, value); }

#if __CUDA_ARCH__ >= 900
constexpr bool has_vector_atomics = true;
#else
constexpr bool has_vector_atomics = false;
#endif

/// Whether PTX has the operation as one instruction.
template <class T> constexpr bool is_native(Operation operation) {
  if (operation == Operation::Load || operation == Operation::Store || operation == Operation::Swap) return true;
  if (sizeof(T) == 2)
    return operation == Operation::Add && (__is_same(T, f16) || (__is_same(T, bf16) && has_vector_atomics));
  return __is_integral(T) || (operation != Operation::Min && operation != Operation::Max);
}

template <Operation Op, class T> T updated(T old, T given) {
  if constexpr (Op == Operation::Add)
    return T(old + given);
  else if constexpr (Op == Operation::Min)
    return simt::min(old, given);
  else if constexpr (Op == Operation::Max)
    return simt::max(old, given);
  else if constexpr (Op == Operation::And)
    return T(old & given);
  else if constexpr (Op == Operation::Or)
    return T(old | given);
  else if constexpr (Op == Operation::Xor)
    return T(old ^ given);
  else
    return given;
}

/// In PTX, because LLVM's own atomics lose their scope and order on this target. `element()` gives the address.
template <Operation Op, MemoryOrder Order, MemoryScope Scope, class T, class Element>
T atomically(Element element, T a = T(), T b = T()) {
  static_assert(sizeof(T) > 1 || Op == Operation::Load || Op == Operation::Store,
                "an atomic number of 8 bits can only be loaded and stored");
  if constexpr (!is_native<T>(Op)) {
    for (T seen = detail::atomically<Operation::Load, MemoryOrder::Relaxed, Scope, T>(element);;) {
      const T found = detail::atomically<Operation::Swap, Order, Scope, T>(element, seen, detail::updated<Op>(seen, a));
      if (detail::in_register(found) == detail::in_register(seen)) return found;
      seen = found;
    }
  } else {
    using Address = Choose<Scope == MemoryScope::Block, __attribute__((address_space(3))) T*, T*>;
    if constexpr (Order == MemoryOrder::SeqCst) {
      asm volatile((Assembly("fence.sc", scope_suffixes[int(Scope)], ";"))::: "memory");
    }
    RegisterFor<T> old = 0;
    asm volatile((spell<T>(Op, Order, Scope))
                 : (Assembly("+", constraint_for<T>))(old)
                 : "l"((Address)element()), (Assembly(constraint_for<T>))(detail::in_register(a)),
                   (Assembly(constraint_for<T>))(detail::in_register(b))
                 : "memory");
    return __builtin_bit_cast(T, BitsOf<T>(old));
  }
}

/// How many adjacent elements, of up to `count`, one instruction can store or add to. Each is an atomic of its own.
template <class T> constexpr int atomic_run(Operation operation, MemoryScope scope, int count) {
  const bool adds_vectors = has_vector_atomics && __is_floating_point(T) && sizeof(T) <= 4;
  if (scope == MemoryScope::Block || (operation == Operation::Add && !adds_vectors)) return 1;
  return simt::min(count & -count, simt::min(int(16 / sizeof(T)), 4));
}

/// Stores or adds `Run` values at once. The address is in global memory, and aligned to all of them.
template <Operation Op, MemoryScope Scope, int Run, class T> void update_run(T* address, const T* values) {
  constexpr Assembly text(Op == Operation::Store ? "st" : "red", ".relaxed", scope_suffixes[int(Scope)], ".global",
                          Op == Operation::Store ? ""
                          : sizeof(T) == 2       ? ".add.noftz"
                                                 : ".add",
                          Run == 2 ? ".v2" : ".v4",
                          Op == Operation::Store || sizeof(T) != 2 ? type_suffix<T>(Op)
                          : __is_same(T, f16)                      ? ".f16"
                                                                   : ".bf16",
                          Run == 2 ? " [%0], {%1, %2};" : " [%0], {%1, %2, %3, %4};");
  constexpr Assembly held(constraint_for<T>);
  // NOLINTBEGIN(readability-redundant-parentheses): asm needs them
  asm volatile((text)::"l"((__attribute__((address_space(1))) T*)address), (held)(detail::in_register(values[0])),
               (held)(detail::in_register(values[1])), (held)(detail::in_register(values[2 % Run])),
               (held)(detail::in_register(values[3 % Run]))
               : "memory");
  // NOLINTEND(readability-redundant-parentheses)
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
  static_assert(detail::Scalar<T> && sizeof(T) <= 8, "atomics work on numbers of up to 64 bits");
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
  template <MemoryOrder Order = Relaxed> T fetch_sub(T value) const { return apply<Add, Order>(T(-value)); }
  template <MemoryOrder Order = Relaxed> T fetch_min(T value) const { return apply<Min, Order>(value); }
  template <MemoryOrder Order = Relaxed> T fetch_max(T value) const { return apply<Max, Order>(value); }
  template <MemoryOrder Order = Relaxed> T fetch_and(T value) const { return apply<And, Order>(T(value | 0)); }
  template <MemoryOrder Order = Relaxed> T fetch_or(T value) const { return apply<Or, Order>(T(value | 0)); }
  template <MemoryOrder Order = Relaxed> T fetch_xor(T value) const { return apply<Xor, Order>(T(value | 0)); }
  void operator+=(T value) const { fetch_add(value); }
  void operator-=(T value) const { fetch_sub(value); }

private:
  template <detail::Operation Op, MemoryOrder Order> T apply(T a = T(), T b = T()) const {
    return detail::atomically<Op, Order, Scope, T>([this] { return detail::guarded(address_, is_valid_); }, a, b);
  }

  T* address_;
  bool is_valid_;
};

} // namespace types
} // namespace ferrule::simt
