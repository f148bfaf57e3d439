// Offsets into shared memory, taken apart: what the thread alone decides, which can be listed, and the rest.
//
//   tile[stage][swizzle(t)]      the base is 8192 * (k % 3), and each thread has a span of its own
//
// A pipelined matrix product has hundreds of accesses, but they fall into a dozen groups that differ only in their
// spans. The solver is asked about groups, and sees only bases.
#pragma once

#include "linker/proof/thread_tables.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// Narrower than the term's own where that has remainders in it, which are differences of unbounded terms.
Range tight_range(Term term);
/// The bytes that the access may reach, with `high` the last.
Range extent_of(const SymbolicAccess& access);
inline bool may_meet(const Range& a, const Range& b) { return a.low <= b.high && b.low <= a.high; }

/// All that a term may be, within `limits`. Nothing if that is more than `most` values.
std::optional<std::vector<Integer>> values_of(Term term, Range limits, std::size_t most);

/// The part that has a table, with the constant, and the rest.
std::pair<Term, Term> split_by_thread(ThreadTables& tables, Term offset);

struct Span {
  Integer start;
  Integer end;
  unsigned thread;
};

struct Spans {
  Term base;
  /// From the base, by their starts. Empty if they cannot be listed.
  std::vector<Span> all;
  /// Of the spans, with `high` the last byte.
  Range extent;

  /// Of the threads in which `condition` may hold.
  static Spans of(ThreadTables& tables, Term offset, Term bytes, Term condition);
  void add(const Spans& other);
};

/// Accesses of one kind, with one base, that are made under one condition and with no synchronisation between them.
struct AccessGroup {
  /// In program order.
  std::vector<const SymbolicAccess*> members;
  Spans footprint;

  const SymbolicAccess& first() const { return *members.front(); }
  const SymbolicAccess& last() const { return *members.back(); }
};

std::vector<AccessGroup> group_accesses(ThreadTables& tables, llvm::ArrayRef<const SymbolicAccess*> accesses);

enum class Threads : std::uint8_t { Any, Different, OfDifferentWarps };
/// Whether two spans overlap, if the bases are equal. A span of a footprint that is given twice does not meet itself.
bool spans_overlap(const Spans& a, const Spans& b, Threads threads);

} // namespace ferrule::proof
