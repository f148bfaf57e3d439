// A loop over matrices that are fetched into a ring of stages in shared memory, ahead of their use.
//
// On Hopper the frontend runs the program's scalar code a second time, in a warpgroup of its own. Where the program
// would wait for a stage, this producer asks TMA to fill it, and goes on. So it runs ahead as far as the ring allows,
// into the next loop and the next program. Elsewhere the program's own threads fetch, with cp.async.
#pragma once

#include "tma.hpp"

namespace ferrule::tile {

/// `Width` rows of a matrix, to be walked from left to right, or as many columns, from top to bottom.
template <class T, int Rank, int Width, bool IsOfRows> class Strip {
  static_assert(Rank >= 2, "a strip needs an array of two or more dimensions");

public:
  FERRULE_RAW Strip(const detail::Strided<T, Rank>& array, const detail::Point<Rank>& start)
      : array_(array), start_(start) {}
  Strip(const Strip&) = default;
  Strip& operator=(const Strip&) = delete;

  Index length() const { return array_.extents[axis]; }

  FERRULE_RAW const detail::Strided<T, Rank>& array() const { return array_; }
  FERRULE_RAW detail::Point<Rank> at(Index position) const {
    detail::Point<Rank> moved = start_;
    moved.on[axis] = position;
    return moved;
  }

private:
  static constexpr int axis = IsOfRows ? Rank - 1 : Rank - 2;

  detail::Strided<T, Rank> array_;
  detail::Point<Rank> start_;
};

namespace detail {

// frontends/tile/markers.hpp says what becomes of these.
char* open_ring(int stage_bytes) asm("ferrule.tile.ring");
int ring_stages(char* ring) asm("ferrule.tile.stages");
uint32_t ring_barriers(char* ring) asm("ferrule.tile.barriers");
void begin_iteration(char* ring) asm("ferrule.tile.enter");
int next_iteration(char* ring) asm("ferrule.tile.iteration");
bool is_producer() asm("ferrule.tile.is_producer");
int produce() asm("ferrule.tile.produce");
void produced() asm("ferrule.tile.produced");

/// Copies one strip's next tile into its part of a stage.
template <int Step, class Source> struct StripCopy;
template <int Step, class T, int Rank, int Width, bool IsOfRows>
struct StripCopy<Step, Strip<T, Rank, Width, IsOfRows>> {
  static constexpr int rows = IsOfRows ? Width : Step;
  static constexpr int columns = IsOfRows ? Step : Width;
  static constexpr Shape shape = Tile<T, rows, columns>::shape.ranked(Rank);
  static constexpr Panels panels{rows, columns * int(sizeof(T))};
  static constexpr int box_columns = panels.width() / sizeof(T);
  static constexpr int stage_bytes = panels.bytes();
  static constexpr int bytes = rows * columns * sizeof(T);
  static_assert(panels.row_bytes >= 16, Text("a pipeline fetches rows of at least 16 bytes, but those of a tile of ",
                                             shape_of<rows, columns>, " have ", panels.row_bytes));

  const Strided<T, Rank>& array;
  Point<Rank> start;
  char* memory;

  Staged<T, rows, columns> staged() const { return {memory, start.on[Rank - 2], start.on[Rank - 1]}; }
  void start_copy() const { Stager<T, shape, threads>{{array, start}, memory}.start_copy(thread()); }

  const void* map() const { return tensor_map(array.address, rows, box_columns, true); }
  /// A box must start at a multiple of 16 bytes.
  bool has_boxes() const { return is_usable(map()) & (start.on[Rank - 1] * sizeof(T) % 16 == 0); }
  void move_boxes(uint32_t barrier) const {
    FERRULE_UNROLL for (int column = 0; column < columns; column += box_columns)
        move_box<true>(map(), start, 0, column, shared_address(memory) + column * rows * sizeof(T), barrier);
  }
  void copy_without_boxes(int thread) const { Stager<T, shape, producer_threads>{{array, start}, memory}.copy(thread); }
};

inline void sync_producers() { asm volatile("barrier.sync 1, %0;" ::"n"(producer_threads) : "memory"); }

/// The producer's work for one iteration. Its first warp waits until the consumers have released the stage, and issues
/// the TMA copies. The other warps only help to copy what TMA cannot.
template <class... Copies> void fill_stage(uint32_t full, uint32_t empty, int phase, const Copies&... copies) {
  const int thread = produce();
  if (thread < 32) wait_for_phase(empty, phase ^ 1);
  if (!(int{copies.has_boxes()} & ...)) [[unlikely]] {
    sync_producers();
    ((copies.has_boxes() ? void() : copies.copy_without_boxes(thread)), ...);
    publish_shared();
    sync_producers();
  }
  if (thread == 0) {
    arrive_and_expect(full, ((copies.has_boxes() ? Copies::bytes : 0) + ...));
    ((copies.has_boxes() ? copies.move_boxes(full) : void()), ...);
  }
  sync_lanes();
  produced();
}

template <int Place, class Value> struct Member {
  Value value;
};
template <class Places, class... Values> struct Members;
template <int... Place, class... Values> struct Members<Numbers<int, Place...>, Values...> : Member<Place, Values>... {
  template <class Visit> decltype(auto) visit(Visit visitor) const { return visitor(Member<Place, Values>::value...); }
};

} // namespace detail

/// The matrices of one iteration of a pipeline, for a structured binding.
template <class... Matrices> struct Stage;
template <class A, class B> struct Stage<A, B> {
  A first;
  B second;
};
template <class A, class B, class C> struct Stage<A, B, C> {
  A first;
  B second;
  C third;
};
template <class A, class B, class C, class D> struct Stage<A, B, C, D> {
  A first;
  B second;
  C third;
  D fourth;
};

namespace detail {

/// A pipeline's iterator. The checker lets only a range-based loop use it, so each stage is acquired once, and released
/// before the next.
template <int Step, class... Strips> class PipelineIterator {
public:
  PipelineIterator(const Members<Upto<sizeof...(Strips)>, Strips...>& strips, Index start, Index end)
      : strips_(strips), position_(start), end_(end), ring_(open_ring(stage_bytes)) {
    together(start), together(end);
    if (has_producer()) return;
    sync_threads();
#pragma nounroll
    for (int stage = 0; stage < ring_stages(ring_) - 1; ++stage) fetch(start + stage * Step, stage);
  }
  ~PipelineIterator() {
    release_stage();
    if (!has_producer()) asm volatile("cp.async.wait_all;" ::: "memory");
  }
  PipelineIterator(const PipelineIterator&) = delete;
  PipelineIterator& operator=(const PipelineIterator&) = delete;

  bool operator!=(decltype(nullptr) /*end*/) const { return position_ < end_; }

  auto operator*() {
    together();
    begin_iteration(ring_);
    if (has_producer())
      acquire_stage();
    else
      wait_and_fetch();
    return with_copies(position_, stage_, [](const auto&... copies) {
      if constexpr (sizeof...(copies) == 1)
        return (copies.staged(), ...);
      else
        return Stage<decltype(copies.staged())...>{copies.staged()...};
    });
  }

  void operator++() {
    release_stage();
    position_ += Step;
    stage_ = stage_ + 1 == ring_stages(ring_) ? 0 : stage_ + 1;
  }

private:
  static constexpr int stage_bytes = (StripCopy<Step, Strips>::stage_bytes + ...);

  template <class Visit> auto with_copies(Index position, int stage, Visit visit) const {
    char* memory = ring_ + stage * stage_bytes;
    const auto claim = [&](int bytes) { return (memory += bytes) - bytes; };
    return strips_.visit([&](const Strips&... strips) {
      const Members<Upto<sizeof...(Strips)>, StripCopy<Step, Strips>...> copies{
          {{strips.array(), strips.at(position), claim(StripCopy<Step, Strips>::stage_bytes)}}...};
      return copies.visit(visit);
    });
  }

  void fetch(Index position, int stage) const {
    if (position < end_) with_copies(position, stage, [](const auto&... copies) { (copies.start_copy(), ...); });
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  /// Without a producer. One barrier makes this stage visible to all threads, and frees the previous one for refilling.
  void wait_and_fetch() const {
    const int ahead = ring_stages(ring_) - 1;
    if (ahead == 0) sync_threads(), fetch(position_, 0);
    if (ahead <= 1) asm volatile("cp.async.wait_group 0;" ::: "memory");
    if (ahead == 2) asm volatile("cp.async.wait_group 1;" ::: "memory");
    if (ahead >= 3) asm volatile("cp.async.wait_group 2;" ::: "memory");
    publish_shared();
    sync_threads();
    if (ahead != 0) fetch(position_ + ahead * Step, stage_ == 0 ? ahead : stage_ - 1);
  }

  /// Each stage has two mbarriers: one that the producer completes, and one at which each consumer warp arrives.
  uint32_t full() const { return ring_barriers(ring_) + 16 * stage_; }
  uint32_t empty() const { return full() + 8; }

  void acquire_stage() {
    if constexpr (is_hopper) {
      const int iteration = next_iteration(ring_);
      const int phase = static_cast<int>(iteration >= ring_stages(ring_));
      stage_ = iteration - phase * ring_stages(ring_);
      holds_stage_ = true;
      if (is_producer())
        with_copies(position_, stage_,
                    [&](const auto&... copies) { detail::fill_stage(full(), empty(), phase, copies...); });
      else
        wait_for_phase(full(), phase);
    }
  }

  void release_stage() {
    if constexpr (is_hopper) {
      if (!holds_stage_) return;
      holds_stage_ = false;
      sync_lanes();
      if (lane() == 0) arrive(empty());
    }
  }

  Members<Upto<sizeof...(Strips)>, Strips...> strips_;
  Index position_;
  Index end_;
  char* ring_;
  int stage_ = 0;
  bool holds_stage_ = false;
};

} // namespace detail

template <int Step, class... Strips> class __attribute__((annotate("ferrule.pipeline"))) Pipeline {
public:
  FERRULE_RAW explicit Pipeline(const Strips&... strips) : strips_{{strips}...} {
    ((end_ = max(end_, strips.length())), ...);
  }
  Pipeline(const Pipeline&) = default;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Starts at this row or column, and not at the first.
  Pipeline from(Index start) const {
    Pipeline later = *this;
    later.start_ = clamp(start, -detail::far, detail::far);
    return later;
  }
  /// Takes no step that starts at or after this row or column. The last step is not cut short.
  Pipeline until(Index end) const {
    Pipeline shorter = *this;
    shorter.end_ = min(end_, end);
    return shorter;
  }

  FERRULE_RAW detail::PipelineIterator<Step, Strips...> begin() const { return {strips_, start_, end_}; }
  FERRULE_RAW decltype(nullptr) end() const { return nullptr; }

private:
  detail::Members<detail::Upto<sizeof...(Strips)>, Strips...> strips_;
  Index start_ = 0;
  Index end_ = 0;
};

/// Walks one to four strips in steps of `Step` rows or columns, to the end of the longest. Beyond an edge are zeros.
template <int Step, class... T, int... Rank, int... Width, bool... IsOfRows>
auto pipeline(Strip<T, Rank, Width, IsOfRows>... strips) {
  static_assert(sizeof...(strips) >= 1 && sizeof...(strips) <= 4, "a pipeline walks one to four strips");
  return Pipeline<Step, Strip<T, Rank, Width, IsOfRows>...>(strips...);
}

} // namespace ferrule::tile
