// A channel is a ring of mbarriers that are used in turn, or one named barrier. Its phases are numbered through: with
// three mbarriers, phase 4 of the channel is the second phase of its second mbarrier.
#pragma once

#include "linker/proof/launch.hpp"

namespace ferrule::proof {

struct Channel {
  /// Null for a named barrier.
  const Region* region = nullptr;
  /// The offset of its first mbarrier, or the named barrier's number.
  Integer first = 0;
  Integer stride = 1;
  Integer slots = 1;
  /// All of its copies and expectations have one size, which is no constant. So they are counted in place of bytes.
  bool counts_copies = false;

  /// The instructions that use it, and whether each uses no other.
  llvm::DenseMap<const llvm::Instruction*, bool> users;

  /// `place` is an offset into `where`, or a number.
  Term contains(const Region* where, Term place) const {
    if (where != region) return place->pool->truth(false);
    return within(place, {first, first + (slots - 1) * stride}) & is_zero(remainder(place - first, stride));
  }
  Term place_of(Term phase) const { return remainder(phase, slots) * stride + first; }
};

} // namespace ferrule::proof
