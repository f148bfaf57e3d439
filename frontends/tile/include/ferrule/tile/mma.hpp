// Matrix products: with wgmma on Hopper, else with mma.sync, and with plain arithmetic for what tensor cores cannot do.
//
// Both factors are seen alike, as `outer` lines (the left one's rows, the right one's columns) of some depth, which is
// K. Tensor cores take the depth in steps of 32 bytes.
#pragma once

#include "reductions.hpp"
#include "staged.hpp"

namespace ferrule::tile {

namespace detail {

/// PTX's name for an element type. Null unless tensor cores multiply it.
template <class T> constexpr const char* core_type = nullptr;
template <> constexpr const char* core_type<f16> = "f16";
template <> constexpr const char* core_type<bf16> = "bf16";
template <> constexpr const char* core_type<tf32> = "tf32";
template <> constexpr const char* core_type<f8e4m3> = "e4m3";
template <> constexpr const char* core_type<f8e5m2> = "e5m2";
template <> constexpr const char* core_type<int8_t> = "s8";
template <> constexpr const char* core_type<uint8_t> = "u8";

template <class T> constexpr int step_depth = 32 / sizeof(T);

/// A thread's four words of an mma.sync operand of 16 lines and one step: from lines 0 and 8 on, for each half step.
using Fragment = Registers<uint32_t, 4>;

template <class T> uint32_t pack_word(const T* elements) {
  if constexpr (sizeof(T) == 4) {
    return __builtin_bit_cast(uint32_t, *elements);
  } else {
    Lanes<T, 4 / sizeof(T)> lanes;
    FERRULE_UNROLL for (unsigned lane = 0; lane < 4 / sizeof(T); ++lane) lanes[lane] =
        __builtin_bit_cast(Lane<T>, elements[lane]);
    return __builtin_bit_cast(uint32_t, lanes);
  }
}

/// Two of a word's four 8-bit floats, as f16.
template <class T> uint32_t widen_pair(uint32_t word, int half) {
  const auto widen = [&](int byte) {
    return simt::detail::widen_float8<__is_same(T, f8e4m3) ? 3 : 2>(uint8_t(word >> (16 * half + 8 * byte)));
  };
  return __builtin_bit_cast(uint32_t, Lanes<f16, 2>{widen(0), widen(1)});
}

/// A factor in shared memory.
template <class T, int Outer, int Depth, bool IsDepthLast> struct SharedFactor {
  static constexpr bool is_in_registers = false;
  static constexpr bool is_depth_last = IsDepthLast;
  static constexpr Panels panels = IsDepthLast ? Panels{Outer, Depth * sizeof(T)} : Panels{Depth, Outer * sizeof(T)};

  char* memory;

  static unsigned place(unsigned outer, unsigned depth) {
    return IsDepthLast ? place_in<panels>(outer, depth * sizeof(T)) : place_in<panels>(depth, outer * sizeof(T));
  }
  static unsigned corner(unsigned outer, unsigned depth) {
    return IsDepthLast ? unswizzled_place<panels>(outer, depth * sizeof(T))
                       : unswizzled_place<panels>(depth, outer * sizeof(T));
  }

  T element(unsigned outer, unsigned depth) const { return *reinterpret_cast<const T*>(memory + place(outer, depth)); }

  /// The fragment that starts at line `own + fixed`, where `own` depends on the warp and `fixed` is a constant.
  /// A right factor's words come in the order in which it takes two adjacent registers: both half steps of line 0
  /// first.
  template <bool IsRight = false> Fragment fragment(int own, int fixed, int step) const {
    constexpr int half = step_depth<T> / 2;
    Fragment words;
    if constexpr (IsDepthLast || sizeof(T) == 2) {
      const int line = lane() % 8;
      const int lines = (IsRight ? lane() / 16 : lane() / 8 % 2) * 8;
      const int depth = (IsRight ? lane() / 8 % 2 : lane() / 16) * half;
      const unsigned mine = place(own + lines + (IsDepthLast ? line : 0), depth + (IsDepthLast ? 0 : line));
      asm volatile(
          (Text("ldmatrix.sync.aligned.m8n8.x4", IsDepthLast ? "" : ".trans", ".shared.b16 {%0, %1, %2, %3}, [%4];"))
          : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
          : "r"(shared_address(memory) + join_places(mine, place(fixed, step * step_depth<T>)))
          : "memory");
    } else {
      constexpr int packed = 4 / sizeof(T);
      const unsigned mine = place(own + lane() / 4, lane() % 4 * packed);
      T elements[4 * packed];
      FERRULE_UNROLL for (int at = 0; at < 4 * packed; ++at) {
        const unsigned other =
            place(fixed + at / packed % 2 * 8, step * step_depth<T> + at / packed / 2 * half + at % packed);
        elements[at] = *reinterpret_cast<const T*>(memory + join_places(mine, other));
      }
      FERRULE_UNROLL for (int word = 0; word < 4; ++word) words.at[IsRight ? word % 2 * 2 + word / 2 : word] =
          pack_word(elements + word * packed);
    }
    return words;
  }

  /// wgmma's matrix descriptor for the lines from `own + fixed` on: their address, the distance between panels and
  /// between groups of eight rows, and the swizzle.
  uint64_t descriptor(int own, int fixed, int step) const {
    constexpr uint64_t width = panels.width();
    constexpr uint64_t rest =
        (IsDepthLast ? 1 : panels.rows * width / 16) << 16 | width / 2 << 32 | uint64_t(8 - log2_of(width)) << 62;
    const uint32_t start = ((shared_address(memory) + corner(own, 0)) & 0x3ffff) / 16;
    return rest >> 32 << 32 | (start + uint32_t(rest) + corner(fixed, step * step_depth<T>) / 16);
  }
};

/// A left factor in registers, as fragments: for each of the warp's blocks of 16 rows, one for each step.
template <class T, Shape S, Tiling Warps> struct RegisterFactor {
  static constexpr bool is_in_registers = true;
  static constexpr bool is_depth_last = true;
  static constexpr int steps = S.columns() / step_depth<T>;
  static constexpr int repeat_rows = 16 * Warps.row_warps;

  static constexpr Layout layout = [] {
    constexpr int packed = 4 / sizeof(T);
    constexpr int depth = S.columns();
    Layout lanes{{packed, 2 * packed, depth, 2 * depth, 4 * depth}};
    for (int bit = 0; 1 << bit < Warps.row_warps; ++bit) lanes.threads[lane_bits + bit] = 16 * depth << bit;
    return lanes.with_registers(packed - 1)
        .with_registers(8 * depth)
        .with_registers((depth - 1) & -(4 * packed))
        .with_registers((S.size() - 1) & -(repeat_rows * depth));
  }();

  uint32_t words[Warps.row_repeats * steps * 4];

  explicit RegisterFactor(const TileOf<T, S>& matrix) {
    const auto elements = detail::take<layout_of(S), layout>(matrix.held);
    FERRULE_UNROLL for (int at = 0; uint32_t& word : words) word = pack_word(elements.at + 4 / sizeof(T) * at++);
  }

  Fragment fragment(int /*own*/, int fixed, int step) const {
    const uint32_t* first = words + (fixed / repeat_rows * steps + step) * 4;
    return {{first[0], first[1], first[2], first[3]}};
  }
};

template <class T, int... Extents> const auto& as_factor(const Tile<T, Extents...>& matrix) {
  static_assert(sizeof...(Extents) == 2,
                Text("mma multiplies matrices, but is given a tile of ", shape_of<Extents...>));
  return matrix;
}
template <class T, int Rows, int Columns, bool IsTransposed>
auto as_factor(const Staged<T, Rows, Columns, IsTransposed>& matrix) {
  return matrix;
}

template <class Operand> struct Factor;
template <class T, int Rows, int Columns> struct Factor<Tile<T, Rows, Columns>> {
  static constexpr Shape shape = shape_of<Rows, Columns>;
  static constexpr int scratch_bytes = Panels{Rows, Columns * sizeof(T)}.bytes();

  /// Only 16-bit elements can be read across their lines.
  template <bool IsLeft> static auto store(const Tile<T, Rows, Columns>& matrix, char* memory) {
    constexpr bool is_transposed = !IsLeft && sizeof(T) != 2;
    if (is_first_copy<layout_of(shape)>())
      for_each_staged<T, shape, is_transposed>(memory, [&](int at, T* address) { *address = matrix.held.at[at]; });
    return SharedFactor<T, IsLeft ? Rows : Columns, IsLeft ? Columns : Rows, IsLeft || is_transposed>{memory};
  }
};
template <class T, int Rows, int Columns, bool IsTransposed> struct Factor<Staged<T, Rows, Columns, IsTransposed>> {
  static constexpr Shape shape = shape_of<Rows, Columns>;
  static constexpr int scratch_bytes = 0;

  template <bool IsLeft> static auto store(const Staged<T, Rows, Columns, IsTransposed>& matrix, char* /*memory*/) {
    together(Index(matrix.memory()));
    return SharedFactor<T, IsLeft ? Rows : Columns, IsLeft ? Columns : Rows, IsLeft != IsTransposed>{matrix.memory()};
  }
};

/// What becomes of the sums that a product is given.
enum class Summation : uint8_t {
  Replace,
  Accumulate,
  /// Tensor cores keep only some 14 bits of a sum of fp8 products. So they start from zero, and floats add the result.
  Promote,
};

/// frontends/tile/wgmma.cpp replaces this by one wgmma for each of the `repeats` and `steps`, each over all `columns`.
void multiply_in_group(float* sums, const void* left, const uint64_t* right, const char* types, int repeats, int steps,
                       int columns, int left_form, int right_form, int summation) asm("ferrule.tile.wgmma");

/// How a factor reaches wgmma, as that file reads it.
template <class T, class Side>
constexpr int form = Side::is_in_registers ? 0
                     : sizeof(T) != 2      ? 1
                     : Side::is_depth_last ? 2
                                           : 3;

template <class T, Shape S, int Depth> struct Product {
  using Sums = Registers<Sum<T>, layout_of(S).count()>;
  static constexpr Tiling tiling{S};
  static constexpr int row_warps = tiling.row_warps;
  static constexpr int repeats = tiling.row_repeats;
  static constexpr int columns = tiling.warp_columns;
  static constexpr int all_columns = S.columns();
  static constexpr int steps = Depth / step_depth<T>;
  static constexpr bool uses_tensor_cores =
      core_type<T> != nullptr && S.rows() >= 16 && S.columns() >= 16 && steps >= 1;

  /// Where a thread keeps the i-th of its four accumulators of one block of 16 x 8.
  static int register_of(int repeat, int block, int i) {
    return (2 * repeat + i / 2) * (columns / 4) + 2 * block + i % 2;
  }

  template <bool Adds, class Left, class Right> static void run(const Left& left, const Right& right, Sums& sums) {
    constexpr bool uses_wgmma =
        is_hopper && row_warps >= 4 && columns <= 256 &&
        (sizeof(T) == 2 || ((sizeof(T) == 4 || Float8<T>) && Left::is_depth_last && Right::is_depth_last));
    note_product(sizeof(Sums) / 4);
    if constexpr (!uses_tensor_cores)
      by_threads(left, right, sums);
    else if constexpr (uses_wgmma)
      by_warpgroups<Adds>(left, right, sums);
    else
      by_warps(left, right, sums);
  }

  template <class Left, class Right> static void by_threads(const Left& left, const Right& right, Sums& sums) {
    const auto rows = indices<layout_of(S).on_axis(S, 0)>();
    const auto across = indices<layout_of(S).on_axis(S, 1)>();
#pragma nounroll
    for (int depth = 0; depth < Depth; ++depth) {
      FERRULE_UNROLL for (int at = 0; Sum<T>& sum : sums.at) {
        sum += Sum<T>(left.element(rows.at[at], depth)) * Sum<T>(right.element(across.at[at], depth));
        ++at;
      }
    }
  }

  template <class Left, class Right> static void by_warps(const Left& left, const Right& right, Sums& sums) {
    const int own = thread() >> lane_bits;
    FERRULE_UNROLL for (int step = 0; step < steps; ++step) {
      Fragment lines[repeats];
      FERRULE_UNROLL for (int repeat = 0; repeat < repeats; ++repeat) lines[repeat] =
          left.fragment(own % row_warps * 16, repeat * row_warps * 16, step);
      FERRULE_UNROLL for (int block = 0; block < columns / 8; block += 2) {
        const Fragment pair = right.template fragment<true>(own / row_warps * columns % all_columns, block * 8, step);
        FERRULE_UNROLL for (int repeat = 0; repeat < repeats; ++repeat) {
          multiply_block(lines[repeat], pair.at[0], pair.at[1], sums.at + register_of(repeat, block, 0));
          multiply_block(lines[repeat], pair.at[2], pair.at[3], sums.at + register_of(repeat, block + 1, 0));
        }
      }
    }
  }

  static void multiply_block(const Fragment& left, uint32_t first, uint32_t second, Sum<T>* sums)
    requires Float8<T>
  {
    // The order of the depth does not matter, as long as both factors have the same.
    FERRULE_UNROLL for (int half = 0; half < 2; ++half) {
      Fragment wide;
      FERRULE_UNROLL for (int word = 0; word < 4; ++word) wide.at[word] = widen_pair<T>(left.at[word], half);
      Product<f16, S, Depth>::multiply_block(wide, widen_pair<T>(first, half), widen_pair<T>(second, half), sums);
    }
  }

  static void multiply_block(const Fragment& left, uint32_t first, uint32_t second, Sum<T>* sums) {
    constexpr const char* sum = __is_integral(T) ? ".s32" : ".f32";
    constexpr Text kept(__is_integral(T) ? "+r" : "+f");
    asm volatile((Text("mma.sync.aligned.m16n8k", step_depth<T>, ".row.col", sum, ".", core_type<T>, ".", core_type<T>,
                       sum, " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"))
                 // NOLINTNEXTLINE(readability-redundant-parentheses): asm needs them
                 : (kept)(sums[0]), (kept)(sums[1]), (kept)(sums[columns / 4]), (kept)(sums[columns / 4 + 1])
                 : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(first), "r"(second));
  }

  template <bool Adds, class Left, class Right>
  static void by_warpgroups(const Left& left, const Right& right, Sums& sums) {
    constexpr Summation summation = !Adds ? Summation::Replace : Float8<T> ? Summation::Promote : Summation::Accumulate;
    // Promoting needs registers for a second set of sums, so it goes piece by piece.
    constexpr int piece_repeats = summation == Summation::Promote ? 1 : repeats;
    constexpr int piece_columns = summation == Summation::Promote ? min(columns, 128) : columns;
    constexpr int count = columns / 2;
    const int group = warp() / 4;
    float ordered[repeats * count];
    uint64_t lefts[repeats * steps];
    FERRULE_UNROLL for (int at = 0; at < repeats * count; ++at) ordered[at] =
        sums.at[register_of(at / count, at % count / 4, at % 4)];
    if constexpr (!Left::is_in_registers) {
      FERRULE_UNROLL for (int at = 0; at < repeats * steps; ++at) lefts[at] =
          left.descriptor(row_warps == 4 ? 0 : group * 64, at / steps * row_warps * 16, at % steps);
    }
    FERRULE_UNROLL for (int repeat = 0; repeat < repeats; repeat += piece_repeats) {
      const void* operands = lefts + repeat * steps;
      if constexpr (Left::is_in_registers) operands = left.words + repeat * steps * 4;
      FERRULE_UNROLL for (int column = 0; column < columns; column += piece_columns) {
        uint64_t rights[steps];
        FERRULE_UNROLL for (int step = 0; step < steps; ++step) rights[step] =
            right.descriptor(row_warps == 4 ? group * columns % all_columns : 0, column, step);
        multiply_in_group(ordered + repeat * count + column / 2, operands, rights, core_type<T>, piece_repeats, steps,
                          piece_columns, form<T, Left>, form<T, Right>, int(summation));
      }
    }
    FERRULE_UNROLL for (int at = 0; at < repeats * count; ++at)
        sums.at[register_of(at / count, at % count / 4, at % 4)] = ordered[at];
  }
};

template <bool Adds, class Left, class Right, class Result>
auto multiply(const Left& left, const Right& right, Result& result) {
  using T = Left::Element;
  constexpr Shape a = Factor<Left>::shape;
  constexpr Shape b = Factor<Right>::shape;
  static_assert(__is_same(T, typename Right::Element) && (Scalar<T> || __is_same(T, tf32)),
                "mma multiplies matrices of one type of number; cast one of them");
  static_assert(a.columns() == b.rows(), Text("a tile of ", a, " cannot be multiplied by one of ", b));
  static_assert(Result::shape == shape_of<a.rows(), b.columns()>,
                Text("the product of ", a, " and ", b, " cannot be added to a tile of ", Result::shape));
  static_assert(__is_same(typename Result::Element, Sum<T>),
                "mma sums in float, or for f64 in double, or for integers in what C++ promotes them to");
  using Method = Product<T, Result::shape, a.columns()>;
  constexpr bool holds_left = Method::uses_tensor_cores && IsTile<Left>;
  constexpr int left_bytes = holds_left ? 0 : Factor<Left>::scratch_bytes;
  constexpr int bytes = left_bytes + Factor<Right>::scratch_bytes;
  together();
  char* memory = bytes != 0 ? scratch(bytes) : nullptr;
  const auto lines = [&] {
    if constexpr (holds_left) {
      return RegisterFactor<T, Factor<Left>::shape, Method::tiling>(left);
    } else {
      if (left_bytes != 0) sync_threads();
      return Factor<Left>::template store<true>(left, memory);
    }
  }();
  if (left_bytes == 0 && bytes != 0) sync_threads();
  const auto across = Factor<Right>::template store<false>(right, memory + left_bytes);
  if (bytes != 0) publish_shared(), sync_threads();
  Method::template run<Adds>(lines, across, result.held);
}

} // namespace detail

/// left * right + sum. Each factor is a Tile, or is Staged.
template <class Left, class Right, class T, int... Extents>
Tile<T, Extents...> mma(const Left& left, const Right& right, Tile<T, Extents...> sum) {
  detail::multiply<true>(detail::as_factor(left), detail::as_factor(right), sum);
  return sum;
}

template <class Left, class Right> auto mma(const Left& left, const Right& right) {
  using First = __remove_cvref(decltype(detail::as_factor(left)));
  using Second = __remove_cvref(decltype(detail::as_factor(right)));
  Tile<detail::Sum<typename First::Element>, First::rows(), Second::columns()> product{};
  detail::multiply<false>(detail::as_factor(left), detail::as_factor(right), product);
  return product;
}

} // namespace ferrule::tile
