#include "linker/proof/contents.hpp"

#include "abi/support/text.hpp"
#include "linker/proof/footprint.hpp"
#include "linker/proof/influence.hpp"
#include "linker/proof/order/writers.hpp"
#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

constexpr Sources passed = on::memory | on::unmodelled | on::atomic;
constexpr std::size_t max_readers = 64;
constexpr std::size_t max_sources = 4;
constexpr unsigned max_depth = 2;

struct Written {
  Term value;
  Term path_condition;
};

/// An array in shared memory, or a shuffle.
struct Cell {
  unsigned width;
  std::vector<Written> written;
  /// The values are at least zero, and less than each of these.
  bool is_natural = true;
  Lanes limits;
};

struct Reader {
  Term path_condition;
  /// Null for a ticket.
  Cell* cell = nullptr;
  /// The load or the atomic, or else the shuffle.
  const SymbolicAccess* access = nullptr;
  const Flow* shuffle = nullptr;
  /// Of a ticket, if it is known what its counter starts at: the first, and the one after the last.
  std::pair<Term, Term> tickets;
};

unsigned width_of(const llvm::Instruction& instruction) {
  llvm::Type* type = instruction.getType();
  if (type->isStructTy()) type = type->getStructElementType(0);
  return type->isIntegerTy() && type->getIntegerBitWidth() <= 64 ? type->getIntegerBitWidth() : 0;
}

class Inference {
public:
  Inference(ProofContext& context, HappensBefore& order)
      : context_(context), terms_(context.terms), launch_(context.launch), order_(order), trace_(order.trace()) {}

  Contents run() {
    find_readers();
    Contents result;
    result.is_narrow = terms_.truth(true);
    if (readers_.empty()) return result;
    find_ranges();
    result.trace = trace_;
    for (SymbolicAccess& access : result.trace.accesses) {
      const Term facts = facts_about({access.offset, access.path_condition}, max_depth);
      result.has_facts |= !facts.is_true();
      access.path_condition &= facts;
    }
    for (const Reader& reader : llvm::make_second_range(readers_)) {
      if (reader.access != nullptr) result.regions.insert(reader.access->region);
      if (reader.cell == nullptr || !reader.cell->is_natural) continue;
      Term is_single = terms_.truth(reader.cell->limits.empty());
      for (const Term limit : reader.cell->limits) {
        context_.stored_ranges[reader.access != nullptr ? reader.access->instruction : reader.shuffle->instruction]
            .emplace_back(terms_.constant(0), limit - 1);
        is_single |= is_zero(limit - 1);
      }
      result.is_narrow &= is_single;
    }
    return result;
  }

private:
  // Which values matter

  void find_readers() {
    llvm::DenseMap<const Node*, Reader> all;
    Lanes pending;
    for (const SymbolicAccess& access : trace_.accesses) {
      pending.append({access.offset, access.path_condition});
      const Lanes& value = access.kind == AccessKind::Load ? access.value : access.result;
      if (value.size() == 1 && access.region != nullptr && !access.region->is_input &&
          width_of(*access.instruction) != 0)
        all[value.front().node()] = {access.path_condition, nullptr, &access};
    }
    for (const Flow& flow : trace_.flows)
      if (flow.source_lane && width_of(*flow.instruction) != 0)
        all[flow.results.front().node()] = {flow.path_condition, nullptr, nullptr, &flow};
    while (!pending.empty() && readers_.size() < max_readers) {
      for_each_node(std::exchange(pending, {}), passed, [&](Term atom) {
        const auto found = all.find(atom.node());
        if (found == all.end()) return;
        Reader reader = found->second;
        all.erase(found);
        if (!admit(reader)) return;
        // A load whose value goes nowhere may race, or read what nothing has written.
        if (reader.access != nullptr) reader.path_condition &= is_used(trace_, *reader.access);
        readers_[atom.node()] = reader;
        if (reader.cell != nullptr)
          for (const Written& each : reader.cell->written) pending.append({each.value, each.path_condition});
      });
    }
  }

  std::vector<const SymbolicAccess*> writes_near(const SymbolicAccess& access) const {
    std::vector<const SymbolicAccess*> found;
    for (const SymbolicAccess& other : trace_.accesses)
      if (writes(other.kind) &&
          (other.region == nullptr || (other.region == access.region && may_meet(extent_of(other), extent_of(access)))))
        found.push_back(&other);
    return found;
  }

  bool admit(Reader& reader) {
    if (reader.shuffle != nullptr) {
      reader.cell = &cells_.emplace_back(width_of(*reader.shuffle->instruction),
                                         std::vector<Written>{{reader.shuffle->inputs.front(), reader.path_condition}});
      // A lane that takes no part gives any value.
      return effects_of(*reader.shuffle->instruction).convergence == Convergence::Warp;
    }
    const SymbolicAccess& load = *reader.access;
    if (load.kind == AccessKind::Update) return is_ticket(load, reader);
    const unsigned width = width_of(*load.instruction);
    const std::vector<const SymbolicAccess*> stores = writes_near(load);
    const auto is_alike = [&](const SymbolicAccess* access) {
      return access->region == load.region && access->value.size() == 1 && access->bytes.constant() == width / 8 &&
             access->align >= width / 8 && !is_atomic(access->kind) && !effects_of(*access->instruction).is_volatile;
    };
    if (load.region->visibility != Region::Visibility::Block || !is_alike(&load) || !llvm::all_of(stores, is_alike))
      return false;
    Cell*& cell = by_stores_[stores];
    if (cell == nullptr) {
      cell = &cells_.emplace_back(width);
      for (const SymbolicAccess* store : stores) cell->written.push_back({store->value.front(), store->path_condition});
    }
    reader.cell = cell;
    return cell->width == width;
  }

  /// Whether the counter is only ever incremented, by one constant, and not often enough to come round again.
  bool is_ticket(const SymbolicAccess& atomic, Reader& reader) {
    const Region& region = *atomic.region;
    const bool is_shared = region.visibility == Region::Visibility::Block;
    const auto own = increment_of(*atomic.instruction);
    const auto* step = own ? llvm::dyn_cast_or_null<llvm::ConstantInt>(own->step) : nullptr;
    if (!own || (own->step != nullptr && (step == nullptr || !step->getValue().isStrictlyPositive())) ||
        region.visibility == Region::Visibility::Thread || may_be_aliased(region))
      return false;
    Term draws = terms_.constant(0);
    std::vector<const SymbolicAccess*> starts;
    for (const SymbolicAccess* write : writes_near(atomic)) {
      const auto other = increment_of(*write->instruction);
      // A counter in shared memory is set once, before all of its uses.
      if (!other && is_shared && write->when.counters().empty() &&
          is_before(terms_, write->when.time, atomic.when.state->block_barrier).is_true()) {
        starts.push_back(write);
        continue;
      }
      if (!other || other->step != own->step || other->last != own->last || write->region != &region ||
          write->scope < (is_shared ? AtomicScope::Block : AtomicScope::Device))
        return false;
      Term count = context_.tables.threads() != 0
                       ? terms_.constant(context_.tables.possibly(write->path_condition).count())
                       : launch_.block_size[0] * launch_.block_size[1] * launch_.block_size[2];
      for (const Term counter : write->when.counters()) {
        if (counter->range.high > power_of_two(32)) return false;
        count = count * (counter->range.high + 1);
      }
      draws = draws + (is_shared ? count : count * launch_.grid_size[0] * launch_.grid_size[1] * launch_.grid_size[2]);
    }
    const auto is_plain = [&](const SymbolicAccess* start) {
      return start->value.size() == 1 && start->value.front().constant() && start->value == starts.front()->value &&
             start->bytes == atomic.bytes && start->align >= atomic.align;
    };
    if (step != nullptr && !starts.empty() && llvm::all_of(starts, is_plain)) {
      const Term first = starts.front()->value.front();
      const Term end = first + draws * step->getZExtValue();
      if (end->range.lies_in(Range::of_bits(width_of(*atomic.instruction), true))) reader.tickets = {first, end};
    }
    if (step != nullptr)
      return context_.rules_out(
          non_negative(draws * step->getZExtValue() - power_of_two(width_of(*atomic.instruction)) - 1));
    const auto* last = llvm::dyn_cast<llvm::Instruction>(own->last);
    const Term limit = last != nullptr ? trace_.integers.lookup(last) : Term();
    return limit && (limit->sources & ~on::size) == 0 && context_.rules_out(less(as_unsigned(limit, 32) + 1, draws));
  }

  /// A launch lets `atomic` arrays of one type overlap.
  bool may_be_aliased(const Region& region) const {
    if (!region.slot) return false;
    const Contract& contract = launch_.contract;
    const Parameter& own = contract.parameters[*region.slot];
    return llvm::any_of(llvm::seq(contract.parameters.size()), [&](std::size_t slot) {
      const Parameter& other = contract.parameters[slot];
      return slot != *region.slot && other.array &&
             (contract.allows_inplace(slot, *region.slot) ||
              (may_share(other.access(), own.access()) && to_string(other.type) == to_string(own.type)));
    });
  }

  // Ranges

  Term is_in_range(const Cell& cell, Term value) const {
    Term holds = cell.is_natural ? non_negative(value) : terms_.truth(true);
    for (const Term limit : cell.limits) holds &= less(value, limit);
    return holds;
  }

  Lanes likely_limits() const {
    llvm::SmallSetVector<const Node*, 8> found;
    for (const auto& [size, step] : launch_.sizes) found.insert((size * step).node());
    for (const Region& region : launch_.regions())
      if (region.layout && region.layout->is_dense())
        found.insert(quotient(region.layout->axes.front().extent, region.element).node());
    found.insert((launch_.block_size[0] * launch_.block_size[1] * launch_.block_size[2]).node());
    return Lanes(llvm::map_range(found.getArrayRef().take_front(16), [](const Node* node) { return Term(node); }));
  }

  void find_ranges() {
    const Lanes limits = likely_limits();
    for (Cell& cell : cells_) cell.limits = limits;
    for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
      for (Cell& cell : cells_) {
        for (const auto& [word, path_condition] : cell.written) {
          const Term value = as_signed(word, cell.width);
          const Term given = path_condition & facts_about({word, path_condition}, 0);
          if (context_.rules_out(given & ~is_in_range(cell, value), Lemmas::Few)) continue;
          const std::size_t before = cell.limits.size() + (cell.is_natural ? 1 : 0);
          cell.is_natural = cell.is_natural && context_.rules_out(given & ~non_negative(value));
          llvm::erase_if(cell.limits, [&](Term limit) { return !context_.rules_out(given & at_most(limit, value)); });
          has_shrunk |= cell.limits.size() + (cell.is_natural ? 1 : 0) != before;
        }
      }
    }
  }

  // Facts

  /// With a `depth` of zero, only ranges.
  Term facts_about(llvm::ArrayRef<Term> terms, unsigned depth) {
    Term facts = terms_.truth(true);
    for_each_node(terms, passed, [&](Term atom) {
      const auto* const found = readers_.find(atom.node());
      if (found == readers_.end()) return;
      const Reader& reader = found->second;
      Term fact = reader.cell != nullptr ? is_in_range(*reader.cell, atom) : is_own_ticket(*reader.access, atom);
      if (const auto [first, end] = reader.tickets; first) fact &= at_most(first, atom) & less(atom, end);
      if (depth > 0 && reader.cell != nullptr)
        fact &= reader.shuffle != nullptr ? has_source(*reader.shuffle, reader.cell->width, depth - 1)
                                          : has_source(*reader.access, depth - 1);
      facts &= implies(reader.path_condition, fact);
    });
    return facts;
  }

  /// A renaming of the trace's variables must give another thread another witness, as it does another iteration.
  Witness unknown_thread() {
    Triple thread = launch_.thread;
    for (Term& index : thread) index = variable(index->range);
    Witness witness = order_.given_thread(thread);
    witness.renaming.set(launch_.identity, variable({}));
    for (const auto& [index, size] : llvm::zip(thread, launch_.block_size)) witness.exists &= less(index, size);
    return witness;
  }

  /// It is a function of the thread, so the facts of one witness can be used for another.
  Term variable(Range range) {
    if (range.low == range.high) return terms_.constant(range.low);
    return terms_.apply(terms_.declare({"", range, on::unmodelled, false}),
                        llvm::to_vector(llvm::concat<const Term>(counters_, llvm::ArrayRef(launch_.identity))));
  }

  Term has_source(const Flow& shuffle, unsigned width, unsigned depth) {
    counters_ = Lanes(llvm::ArrayRef(shuffle.results.front()->operands));
    Witness source = unknown_thread();
    const Term input = shuffle.inputs.front();
    const Term is_source = equal(order_.rank_of(source.thread), launch_.warp() * warp_size + shuffle.source_lane);
    const Term facts = facts_about({input}, depth);
    return source.exists & is_source & source.renaming(shuffle.path_condition & facts) &
           equal(shuffle.results.front(), as_signed(source.renaming(input), width));
  }

  Term has_source(const SymbolicAccess& load, unsigned depth) {
    const std::vector<const SymbolicAccess*> stores = writes_near(load);
    if (stores.size() > max_sources) return terms_.truth(true);
    // Whichever of these are made before the load's last barrier hide all that comes before their own.
    Term facts = is_in_real_iteration(terms_, trace_, load.when);
    std::vector<std::pair<Term, Time>> hiding;
    for (const SymbolicAccess* store : stores) {
      for (Writer& writer : guess_writers(context_, order_, *store, load.offset, load.when, facts)) {
        const Term is_earlier =
            is_before(terms_, substituted(store->when.time, writer.witness.renaming), load.when.state->block_barrier);
        hiding.emplace_back(writer.writes & is_earlier,
                            substituted(store->when.state->block_barrier, writer.witness.renaming));
      }
    }
    Term any = terms_.truth(false);
    for (const SymbolicAccess* store : stores) {
      const Term inner = facts_about({store->value.front(), store->path_condition}, depth);
      counters_ = load.when.counters();
      Witness source = unknown_thread();
      for (const Term counter : store->when.counters()) source.renaming.set(counter, variable(counter->range));
      const Time time = substituted(store->when.time, source.renaming);
      Term is_source =
          source.exists & source.renaming(store->path_condition & inner) &
          equal(source.renaming(store->offset), load.offset) &
          equal(load.value.front(), as_signed(source.renaming(store->value.front()), width_of(*load.instruction))) &
          ~is_before(terms_, load.when.time, substituted(store->when.state->block_barrier, source.renaming));
      for (const auto& [is_made, barrier] : hiding) is_source &= ~(is_made & is_before(terms_, time, barrier));
      any |= is_source;
    }
    return facts & any;
  }

  /// Functions of the counter and the ticket give back all that tells one increment from another.
  Term is_own_ticket(const SymbolicAccess& atomic, Term ticket) {
    const bool is_shared = atomic.region->visibility == Region::Visibility::Block;
    Lanes counter = {atomic.offset};
    if (is_shared) llvm::append_range(counter, launch_.block);
    const auto function = [&](std::size_t number, llvm::ArrayRef<Term> arguments) {
      const Symbol*& symbol = context_.symbols[{atomic.region, concat("ticket ", number)}];
      if (symbol == nullptr) symbol = &terms_.declare({"", {}, on::atomic});
      return terms_.apply(*symbol, arguments);
    };
    Term holds = terms_.truth(true);
    const auto* step =
        llvm::dyn_cast_or_null<llvm::ConstantInt>(increment_of(*atomic.instruction).value_or(Increment()).step);
    if (step != nullptr && step->getValue().isPowerOf2() && !step->isOne())
      holds = equal(remainder(ticket, step->getZExtValue()), function(0, counter));
    counter.push_back(ticket);
    std::size_t number = 0;
    for (const Term part : llvm::concat<const Term>(launch_.block, launch_.thread, atomic.when.time))
      holds &= equal(part, function(++number, counter));
    return holds;
  }

  ProofContext& context_;
  Terms& terms_;
  Launch& launch_;
  HappensBefore& order_;
  const Trace& trace_;
  std::deque<Cell> cells_;
  std::map<std::vector<const SymbolicAccess*>, Cell*> by_stores_;
  llvm::MapVector<const Node*, Reader> readers_;
  /// Of the reader whose source is being described.
  Lanes counters_;
};

} // namespace

Contents infer_contents(ProofContext& context, HappensBefore& order) { return Inference(context, order).run(); }

} // namespace ferrule::proof
