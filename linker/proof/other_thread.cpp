#include "linker/proof/other_thread.hpp"

namespace ferrule::proof {
namespace {

Term are_equal(const Triple& a, const Triple& b) { return equal(a[0], b[0]) & equal(a[1], b[1]) & equal(a[2], b[2]); }

std::vector<Term> terms_of(const Trace& trace) {
  std::vector<Term> all;
  for (const SymbolicAccess& access : trace.accesses) {
    all.insert(all.end(), {access.path_condition, access.offset, access.bytes});
    llvm::append_range(all, llvm::concat<const Term>(access.value, access.when.time));
  }
  for (const SyncEvent& event : trace.events) llvm::append_range(all, event.when.time);
  for (const ValueUse& use : trace.uses) all.insert(all.end(), {use.path_condition, use.value});
  return all;
}

} // namespace

OtherThread::OtherThread(ProofContext& context, const Trace& trace, Where where)
    : Thread{context.launch.thread, context.launch.block} {
  const Launch& launch = context.launch;
  const auto rename = [&](Term variable) {
    const Term other = context.terms.variable("", variable->range, variable->sources);
    renaming_.set(variable, other);
    return other;
  };
  for (Term& each : index) each = rename(each);
  for (Term& each : block) each = where == Where::Anywhere ? rename(each) : each;
  rename(launch.identity);
  if (where != Where::SameStep)
    for_each_node(terms_of(trace), on::iteration, [&](Term node) {
      if (node->is_variable()) rename(node);
    });
  in_same_block = are_equal(block, launch.block);
  in_same_warp = in_same_block & equal(renaming_(launch.warp()), launch.warp());
  exists = renaming_(launch.facts);
  is_same = in_same_block & are_equal(index, launch.thread);
  is_other = exists & ~is_same;
}

} // namespace ferrule::proof
