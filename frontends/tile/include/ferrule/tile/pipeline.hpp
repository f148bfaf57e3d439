// A loop over matrices that are fetched into a ring of stages in shared memory, ahead of their use.
//
// On Hopper the frontend runs the program's scalar code a second time, in a warpgroup of its own. Where the program
// would wait for a stage, this producer asks TMA to fill it, and goes on. So it runs ahead as far as the ring allows,
// into the next loop and the next program. Elsewhere the program's own threads fetch, with cp.async.
//
// Two programs in neighbouring rows often need the same strip, as both need the same columns of b in a GEMM. Then the
// frontend pairs their blocks in a cluster. The two producers take turns to fetch that strip for both, by multicast, so
// a stage is free only when the consumers of both blocks have released it.
#pragma once

#include "split.hpp"
#include "tma.hpp"

namespace ferrule::tile {

/// Where a strip starts, and how far it goes along its axis.
template <class Self, int Rank, bool IsOfRows> class Course {
public:
  Course& operator=(const Course&) = delete;

  Index length() const { return length_; }

  /// The same strip with so many zeros before it. A pipeline then gives what the strip had that much earlier.
  Self delayed(Index distance) const {
    constexpr Index most = Index{1} << 48;
    Self later = static_cast<const Self&>(*this);
    Course& course = later;
    course.delay_ = clamp(delay_ + clamp(distance, -most, most), -most, most);
    course.length_ += course.delay_ - delay_;
    detail::together(distance);
    return later;
  }

  FERRULE_RAW detail::Point<Rank> at(Index position) const {
    detail::Point<Rank> moved = start_;
    moved.on[IsOfRows ? Rank - 1 : Rank - 2] = position - delay_;
    return moved;
  }

protected:
  Index delay() const { return delay_; }

private:
  friend Self;

  FERRULE_RAW Course(const detail::Point<Rank>& start, Index length) : start_(start), length_(length) {}
  FERRULE_RAW Course(const Course&) = default;

  detail::Point<Rank> start_;
  Index length_;
  Index delay_ = 0;
};

/// `Width` rows of a matrix, to be walked from left to right, or as many columns, from top to bottom.
template <class T, int Rank, int Width, bool IsOfRows, bool IsStreamed = false>
class Strip : public Course<Strip<T, Rank, Width, IsOfRows, IsStreamed>, Rank, IsOfRows> {
  static_assert(Rank >= 2, "a strip needs an array of two or more dimensions");

public:
  FERRULE_RAW Strip(const detail::Strided<T, Rank>& array, const detail::Point<Rank>& start)
      : Strip::Course(start, array.extents[IsOfRows ? Rank - 1 : Rank - 2]), array_(array) {}

  /// The same strip, for elements that are read only once, and are not to push others out of the L2 cache.
  auto streamed() const { return Strip<T, Rank, Width, IsOfRows, true>(array_, this->at(0)).delayed(this->delay()); }

  FERRULE_RAW const detail::Strided<T, Rank>& array() const { return array_; }

private:
  detail::Strided<T, Rank> array_;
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
bool lags(char* ring) asm("ferrule.tile.lags");
bool is_first_fill() asm("ferrule.tile.is_first_fill");
bool prefetches() asm("ferrule.tile.prefetches");
bool is_paired(char* ring) asm("ferrule.tile.is_paired");
bool is_common_to_pair(char* ring, Index, Index, Index, Index) asm("ferrule.tile.is_common");

template <class Source> constexpr bool is_strip = false;
template <class T, int Rank, int Width, bool IsOfRows, bool IsStreamed>
constexpr bool is_strip<Strip<T, Rank, Width, IsOfRows, IsStreamed>> = true;

/// The tile that a strip gives in one step.
template <int Step, class T, int Width, bool IsOfRows> struct StripTile {
  static constexpr int rows = IsOfRows ? Width : Step;
  static constexpr int columns = IsOfRows ? Step : Width;
  static constexpr Panels panels{Tile<T, rows, columns>::rows(), columns * int(sizeof(T))};
  static constexpr int stage_bytes = panels.bytes();
  static constexpr int bytes = rows * columns * sizeof(T);
  static_assert(panels.row_bytes >= 16, Text("a pipeline fetches rows of at least 16 bytes, but those of a tile of ",
                                             shape_of<rows, columns>, " have ", panels.row_bytes));
};

/// Copies one strip's next tile into its part of a stage.
template <int Step, class Source> struct StripCopy;
template <int Step, class T, int Rank, int Width, bool IsOfRows, bool IsStreamed>
struct StripCopy<Step, Strip<T, Rank, Width, IsOfRows, IsStreamed>> : StripTile<Step, T, Width, IsOfRows> {
  using StripTile<Step, T, Width, IsOfRows>::rows, StripTile<Step, T, Width, IsOfRows>::columns;
  template <int Threads> using Copier = Stager<T, shape_of<rows, columns>.ranked(Rank), Threads>;
  static constexpr bool is_gathered = false;
  static constexpr int box_columns = StripCopy::panels.width() / sizeof(T);

  const Strided<T, Rank>& array;
  Point<Rank> start;
  char* memory;

  Staged<T, rows, columns> staged() const { return {memory, start.on[Rank - 2], start.on[Rank - 1]}; }
  void start_copy() const { Copier<threads>(array, start, memory, thread()).start_copy(); }

  /// Unlike a gathered strip's, it has nothing to look up, and is made only if it is needed.
  struct LateCopier {
    const StripCopy& copy;
    int thread;

    /// Returns whether the copy is asynchronous.
    bool start_copy(uint32_t /*barrier*/) const {
      return Copier<producer_threads>(copy.array, copy.start, copy.memory, thread).copy(), false;
    }
  };
  template <int Threads> LateCopier copier(int thread) const { return {*this, thread}; }

  const void* map() const { return tensor_map(array.address, rows, box_columns, int(MapUse::Loads)); }
  /// A box must start at a multiple of 16 bytes.
  bool has_boxes() const { return is_usable(map()) & (start.on[Rank - 1] * sizeof(T) % 16 == 0); }

  template <Move How> void move_each_box(uint32_t barrier = 0) const {
    FERRULE_UNROLL for (int column = 0; column < columns; column += box_columns)
        move_box<How, IsStreamed>(map(), start, 0, column, shared_address(memory) + column * rows * sizeof(T), barrier);
  }
  void move_boxes(char* ring, uint32_t barrier, int turn) const {
    if (!is_common_to_pair(ring, start.on[0], start.on[1], start.on[2 % Rank], start.on[3 % Rank]))
      move_each_box<Move::Load>(barrier);
    else if (turn % 2 == rank_in_cluster())
      move_each_box<Move::Multicast>(barrier);
  }
  void prefetch() const {
    if (has_boxes()) move_each_box<Move::Prefetch>();
  }
};

inline void sync_producers() { asm volatile("barrier.sync 1, %0;" ::"n"(producer_threads) : "memory"); }

/// Each stage has two mbarriers: one that the producer completes, and one at which each consumer warp arrives.
struct StageBarriers {
  uint32_t full;
  uint32_t empty;
};

/// The producer's work for one iteration. Its first warp waits until the consumers have released the stage, and issues
/// the TMA copies. The other warps only help to copy what TMA cannot.
template <class... Copies>
void fill_stage(int thread, char* ring, StageBarriers stage, int phase, int turn, const Copies&... copies) {
  constexpr bool has_gathered = (Copies::is_gathered || ...);
  const bool is_first_warp = warp_index() == warps;
  // This is the producer's whole loop as a rule, and with small tiles each of its instructions counts.
  if ((int{copies.has_boxes()} & ...)) [[likely]] {
    if (!is_first_warp) return;
    wait_for_phase(stage.empty, phase ^ 1);
    if (is_elected()) {
      arrive_and_expect(stage.full, (Copies::bytes + ...));
      (copies.move_boxes(ring, stage.full, turn), ...);
    }
    return sync_lanes();
  }
  [&](const auto&... copiers) {
    // Only a warp that waits in every iteration can tell one phase from another.
    if (has_gathered || is_first_warp) wait_for_phase(stage.empty, phase ^ 1);
    if (!has_gathered) sync_producers();
    const bool is_all_async = (int{copies.has_boxes() || copiers.start_copy(stage.full)} & ...);
    if (has_gathered) expect_async_copies(stage.full);
    // The fence would wait for the asynchronous copies too.
    if (!is_all_async) publish_shared();
    sync_producers();
  }(copies.template copier<producer_threads>(thread)...);
  if (is_first_warp && is_elected()) {
    arrive_and_expect(stage.full, ((copies.has_boxes() ? Copies::bytes : 0) + ...));
    ((copies.has_boxes() ? copies.move_boxes(ring, stage.full, turn) : void()), ...);
  }
  sync_lanes();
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
    if (lags(ring_) && lagging_ != no_barrier) arrive_as_consumer(lagging_);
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
  static constexpr uint32_t no_barrier = ~0U;
  static constexpr int stage_bytes = (StripCopy<Step, Strips>::stage_bytes + ...);
  /// From all SMs together, that is what the memory delivers in the few microseconds between two kernels.
  static constexpr int prefetched_steps = min((128 << 10) / stage_bytes, 32);

  template <class Visit> auto with_copies(Index position, int stage, Visit visit) const {
    char* memory = ring_ + stage * stage_bytes;
    const auto claim = [&](int bytes) { return (memory += bytes) - bytes; };
    return strips_.visit([&](const Strips&... strips) {
      const Members<Upto<sizeof...(Strips)>, StripCopy<Step, Strips>...> copies{
          {{{}, strips.array(), strips.at(position), claim(StripCopy<Step, Strips>::stage_bytes)}}...};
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

  StageBarriers barriers() const {
    return {ring_barriers(ring_) + 16 * stage_, ring_barriers(ring_) + 16 * stage_ + 8};
  }

  /// The kernel before this one may still be running, and writing the arrays. Fetching them into the L2 cache is
  /// harmless even so, and keeps the memory busy meanwhile.
  void wait_for_previous_kernel(int thread) const {
    if (const Index position = position_ + Index{thread} * Step;
        prefetches() && thread < prefetched_steps && position < end_)
      with_copies(position, 0, [](const auto&... copies) { (copies.prefetch(), ...); });
    asm volatile("griddepcontrol.wait;" ::: "memory");
  }

  void acquire_stage() {
    if constexpr (is_hopper) {
      const int iteration = next_iteration(ring_);
      const int phase = static_cast<int>(iteration >= ring_stages(ring_));
      stage_ = iteration - phase * ring_stages(ring_);
      holds_stage_ = true;
      if (is_producer()) {
        const int thread = produce();
        if (is_first_fill()) wait_for_previous_kernel(thread);
        with_copies(position_, stage_, [&](const auto&... copies) {
          detail::fill_stage(thread, ring_, barriers(), phase, iteration, copies...);
        });
        produced();
      } else {
        wait_for_phase(barriers().full, phase);
      }
    }
  }

  void release_stage() {
    if (!holds_stage_) return;
    holds_stage_ = false;
    if (!lags(ring_)) return arrive_as_consumer(barriers().empty);
    if (lagging_ != no_barrier) arrive_as_consumer(lagging_);
    lagging_ = barriers().empty;
  }

  void arrive_as_consumer(uint32_t empty) const {
    if constexpr (is_hopper) {
      sync_lanes();
      if (is_paired(ring_)) {
        if (lane() < 2) arrive_in_block(empty, lane());
      } else if (lane() == 0) {
        arrive(empty);
      }
    }
  }

  Members<Upto<sizeof...(Strips)>, Strips...> strips_;
  Index position_;
  Index end_;
  char* ring_;
  int stage_ = 0;
  bool holds_stage_ = false;
  /// In a ring that lags, the barrier of the stage that products may still be reading.
  uint32_t lagging_ = no_barrier;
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

  /// Takes only this part's steps. They are divided evenly, in runs.
  template <int Parts> Pipeline share(Part<Parts> part) const {
    const Index steps = end_ > start_ ? (end_ - start_ + Step - 1) / Step : 0;
    const auto bound = [&](Index index) { return start_ + Index(uint64_t(steps * index) / Parts) * Step; };
    if constexpr (Parts == 1) return *this;
    return from(bound(part.index())).until(bound(part.index() + 1));
  }

  FERRULE_RAW detail::PipelineIterator<Step, Strips...> begin() const { return {strips_, start_, end_}; }
  FERRULE_RAW decltype(nullptr) end() const { return nullptr; }

private:
  detail::Members<detail::Upto<sizeof...(Strips)>, Strips...> strips_;
  Index start_ = 0;
  Index end_ = 0;
};

/// Walks one to four strips in steps of `Step` rows or columns, to the end of the longest. Beyond an edge are zeros.
template <int Step, class... Strips>
  requires(detail::is_strip<Strips> && ...)
auto pipeline(Strips... strips) {
  static_assert(sizeof...(strips) >= 1 && sizeof...(strips) <= 4, "a pipeline walks one to four strips");
  return Pipeline<Step, Strips...>(strips...);
}

} // namespace ferrule::tile
