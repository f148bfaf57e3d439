// At a call: whether the caller has what it lends. Constant sizes and offsets are decided, and the rest is trusted.
#include "abi/support/text.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/ownership/folding.hpp"
#include "linker/ownership/subject.hpp"
#include "linker/ownership/wording.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::ownership {
namespace {

using llvm::Value;

/// One array argument, and what the callee needs of it.
struct Loan {
  const Parameter* parameter;
  const ArraySummary* summary;
  Pointees pointees;
  Place place;
  /// The bytes that the callee may touch, and those that it is an error to lack.
  std::optional<Integer> span;
  Integer required = 0;
  std::uint64_t align = 1;
  bool is_written = false;

  std::optional<Access> stated() const { return parameter->array ? parameter->array->access : std::nullopt; }
  bool is_dense() const { return parameter->array && parameter->array->strides.empty(); }
};

using Blocks = llvm::SetVector<const llvm::BasicBlock*>;

Blocks blocks_reached_by(llvm::CallBase& call) {
  llvm::Function& callee = *call.getCalledFunction();
  KnownConstants known;
  for (const auto& [formal, actual] : llvm::zip(callee.args(), call.args()))
    known[&formal] = llvm::dyn_cast<llvm::ConstantData>(actual);
  Blocks reached;
  reached.insert(&callee.getEntryBlock());
  for (std::size_t next = 0; next < reached.size(); ++next) {
    if (const llvm::BasicBlock* only = chosen_successor(*reached[next], known))
      reached.insert(only);
    else
      reached.insert_range(llvm::successors(reached[next]));
  }
  return reached;
}

class CallChecker {
public:
  CallChecker(Subject& subject, llvm::CallBase& call, const LinkedFunction& callee)
      : subject_(subject), call_(call), callee_(callee), contract_(callee.contract), environment_(call, contract_),
        summary_(subject.summary_of(*call.getCalledFunction())), is_inlined_(call.hasFnAttr(contract_only_attribute)),
        caller_name_(quote(subject.contract.name)), callee_name_(quote(contract_.name)) {}

  void run() {
    std::vector<Loan> loans;
    for (std::size_t slot = 0; slot < contract_.parameters.size(); ++slot) {
      Value* argument = call_.getArgOperand(slot);
      if (contract_.parameters[slot].array && argument->getType()->isPointerTy())
        loans.push_back(describe_loan(slot));
      else if (!is_inlined_)
        check_value(slot);
    }
    for (const Loan& loan : loans) {
      check_rights(loan);
      check_globals(loan);
    }
    // Safe code tests the rest before the call.
    if (is_safe(call_)) return;
    for (const Loan& loan : loans) {
      check_extent(loan);
      check_alignment(loan);
    }
    for (std::size_t first = 0; first < loans.size(); ++first)
      for (std::size_t second = first + 1; second < loans.size(); ++second) check_overlap(loans[first], loans[second]);
    for (const Expression& requirement : contract_.requirements) {
      const auto holds = try_evaluate(requirement, environment_);
      const std::string need = concat(callee_name_, " requires ", to_string(requirement));
      if (!holds) subject_.doubt(Property::Bounds, need + ", which depends on values that are not constant", call_);
      if (holds == 0)
        violate(Property::Bounds, concat(need, ", but ", caller_name_, " calls it with ", spell_arguments(requirement)),
                {{requirement.location, "the requirement"}});
    }
  }

private:
  Loan describe_loan(std::size_t slot) {
    static const ArraySummary unknown{.has_variable_offsets = true};
    const Parameter& parameter = contract_.parameters[slot];
    const ArraySummary& seen = summary_ != nullptr ? summary_->arrays[slot] : unknown;
    Value* argument = call_.getArgOperand(slot);
    Loan loan{&parameter, &seen, subject_.provenance.of(argument), subject_.places.locate(argument),
              span_of(parameter, environment_)};
    loan.required = loan.span.value_or(std::max(seen.certain_reach, seen.dereferenceable));
    loan.align = callee_.has_stated_contract ? parameter.alignment() : seen.align;
    if (!callee_.has_stated_contract && !seen.has_variable_offsets)
      loan.span = std::max(seen.reach, seen.dereferenceable);
    loan.is_written = loan.stated() ? loan.stated() != Access::Read : seen.is_written();
    return loan;
  }

  void violate(Property property, const std::string& headline, std::vector<Note> notes) {
    notes.insert(notes.begin(), subject_.note(call_, "the call"));
    subject_.violate(property, headline, std::move(notes), &contract_);
  }

  Note callees_side(const Loan& loan) const {
    const View& view = callee_.views.front();
    const std::string where = callee_.is_defined ? "; defined in " + view.unit->path : "";
    if (callee_.has_stated_contract)
      return {loan.parameter->location, concat(callee_name_, " takes ", to_string(*loan.parameter), where)};
    return {view.symbol->location, concat(callee_name_, " is defined here, in ", view.symbol->language)};
  }

  std::string spell_arguments(const Expression& expression) const {
    std::vector<std::string> values;
    for_each_name(expression, [&](const Expression& name) {
      const auto value = environment_.value(name.slot);
      if (const std::string text = value ? concat(name.name, " = ", to_string(*value)) : "";
          value && !llvm::is_contained(values, text))
        values.push_back(text);
    });
    return join(values, ", ");
  }

  /// An address that travels as a number, or inside a struct, carries no rights that the callee could be held to.
  void check_value(std::size_t slot) {
    Value* argument = call_.getArgOperand(slot);
    const bool by_value = call_.isByValArgument(slot);
    if (by_value && is_safe(call_)) {
      for (const Origin& origin : subject_.provenance.of(argument).origins)
        record_use(subject_, {origin.object, false}, Use::Load, call_);
    } else if (by_value) {
      const Pointees source = subject_.provenance.of(argument);
      if (!source.is_traceable() ||
          !llvm::all_of(source.origins, [](const Origin& origin) { return is_private(origin.object); }))
        for (const Property property : {Property::Access, Property::Bounds, Property::Races})
          subject_.doubt(property, concat("a struct for ", callee_name_, " is copied straight from memory"), call_);
    }
    check_hidden(by_value ? subject_.provenance.behind(argument) : subject_.provenance.of(argument));
  }

  void check_hidden(const Pointees& pointees) {
    if (!pointees.holds_address()) return;
    subject_.doubt(Property::Access, concat("it passes an address to ", callee_name_, " as data"), call_);
    for (const Origin& origin : pointees.origins)
      if (const auto slot = subject_.slot_of(origin.object)) subject_.summary.arrays[*slot].is_lost = true;
  }

  /// Whether the callee gets to that use with the constants that this call gives it.
  bool may_happen(const Loan& loan, Use use) {
    if (reached_.empty()) reached_ = blocks_reached_by(call_);
    return llvm::any_of(loan.summary->places.at(use),
                        [&](const llvm::BasicBlock* block) { return reached_.contains(block); });
  }

  void check_rights(const Loan& loan) {
    if (!is_inlined_)
      check_hidden(subject_.provenance.behind(call_.getArgOperand(loan.parameter - contract_.parameters.data())));
    const bool is_used = loan.stated() || !loan.summary->uses.empty() || loan.summary->is_lost;
    for (const Value* object : loan.pointees.traces)
      if (const auto slot = subject_.slot_of(object)) subject_.summary.arrays[*slot].is_lost = true;
    if (is_used && !is_safe(call_) && (loan.pointees.may_be_number || !loan.pointees.traces.empty())) {
      const std::string reason = concat("it passes ", callee_name_, " a pointer of unknown origin");
      for (const Property property : {Property::Access, Property::Aliasing, Property::Bounds, Property::Races})
        subject_.doubt(property, reason, call_);
      subject_.summary.races_elsewhere.weaken(subject_.summary.verdicts[Property::Races]);
      subject_.summary.needs_context = true;
    }
    // What an inlined callee does without having declared it is found in its body.
    if (is_inlined_ && !loan.stated()) return;
    for (const Origin& origin : loan.pointees.origins) {
      if (const auto slot = subject_.slot_of(origin.object))
        subject_.summary.arrays[*slot].is_lost |= loan.summary->is_lost && !loan.stated() && !is_inlined_;
      bool reported = false;
      for (const Use use : all_uses) {
        const auto seen = loan.summary->uses.find(use);
        const bool is_implied = (use == Use::AtomicLoad || use == Use::AtomicStore) && loan.stated();
        if (loan.stated() ? !permits(*loan.stated(), use) || is_implied
                          : seen == loan.summary->uses.end() || !may_happen(loan, use))
          continue;
        const bool is_plausible = origin.is_plausible && (loan.stated() || seen->second.is_plausible);
        const Parameter* forbidden = record_use(subject_, {origin.object, is_plausible}, use, call_);
        if (forbidden == nullptr || std::exchange(reported, true)) continue;
        Note theirs = loan.stated() ? declared(*loan.parameter)
                                    : Note{seen->second.location, concat(noun(use), ", in ", seen->second.language)};
        if (loan.stated() && callee_.is_defined) theirs.text += "; defined in " + callee_.definition().unit->path;
        violate(Property::Access,
                concat(callee_name_, ' ', verb(use), ' ', quote(loan.parameter->name), ", but ", caller_name_,
                       " passes it ", quote(forbidden->name), ", which ", limit(forbidden->access())),
                {declared(*forbidden), std::move(theirs)});
      }
    }
  }

  /// The one object that the argument points into, at a known kind of offset.
  static const Value* object_of(const Loan& loan) {
    return loan.pointees.is_traceable() && loan.pointees.origins.front().object == loan.place.base ? loan.place.base
                                                                                                   : nullptr;
  }

  void check_extent(const Loan& loan) {
    const std::string parameter = quote(loan.parameter->name);
    if (loan.span && *loan.span < 0)
      return violate(Property::Bounds,
                     concat(caller_name_, " calls ", callee_name_, " with an extent of ", to_string(*loan.span),
                            " for ", parameter),
                     {callees_side(loan)});
    const bool is_optional = loan.parameter->array && loan.parameter->array->optional;
    const bool is_null = llvm::isa<llvm::ConstantPointerNull>(loan.place.base);
    if (loan.span == 0 || (is_null && is_optional) ||
        (is_inlined_ && !callee_.has_stated_contract && loan.required == 0))
      return;
    if (is_null && loan.required > 0)
      return violate(Property::Bounds,
                     concat(callee_name_, " needs an array as ", parameter, ", but ", caller_name_, " passes null"),
                     {callees_side(loan)});

    const Value* object = object_of(loan);
    const std::int64_t start = loan.place.constant;
    const auto slot = object != nullptr ? subject_.slot_of(object) : std::nullopt;
    const bool is_constant = object != nullptr && loan.place.is_constant();
    const bool is_inferred = extend_reach(loan, is_constant && start >= 0);
    const auto size = object != nullptr ? subject_.size_of(object) : std::nullopt;
    // At a variable offset, the whole object is the most that there can be.
    const Integer available =
        !size || (is_constant && start < 0) ? 0 : std::max<Integer>(Integer{*size} - (is_constant ? start : 0), 0);
    if (size && loan.required > available) {
      std::vector<Note> notes = {callees_side(loan)};
      if (slot)
        notes.push_back({subject_.contract.parameters[*slot].location,
                         concat(caller_name_, " has ", to_string(subject_.contract.parameters[*slot]))});
      return violate(Property::Bounds,
                     concat(callee_name_, " needs ", to_string(loan.required), " bytes through ", parameter, ", but ",
                            caller_name_, " passes it ", subject_.describe(object),
                            is_constant && start != 0 ? concat(" from byte ", start) : "", ", which has ",
                            to_string(available)),
                     std::move(notes));
    }
    if (is_constant && loan.span && runs_into_neighbour(*object, start, *loan.span))
      subject_.doubt(Property::Bounds, concat(callee_name_, " may run past ", parameter, " into another local array"),
                     call_);
    if (!stays_in_array_fields(call_.getArgOperand(loan.parameter - contract_.parameters.data()),
                               static_cast<std::uint64_t>(loan.span.value_or(-1)), call_.getDataLayout()))
      subject_.doubt(Property::Bounds,
                     concat(callee_name_, " may run past the array field that it gets as ", parameter), call_);
    const ArraySpec ours = slot ? subject_.contract.parameters[*slot].array.value_or(ArraySpec()) : ArraySpec();
    const bool is_enough =
        is_constant && size && loan.span && *loan.span <= available && !ours.optional && ours.strides.empty();
    if (!is_inferred && !is_enough)
      subject_.doubt(Property::Bounds,
                     concat("whether ", callee_name_, " gets enough elements as ", parameter,
                            " depends on values that are not constant"),
                     call_);
  }

  /// PTX keeps all of a function's arrays in one nameless object. Another address in it that is lent may be where the
  /// next starts.
  bool runs_into_neighbour(const Value& object, std::int64_t start, Integer span) const {
    if (!llvm::isa<llvm::AllocaInst>(object) || object.hasName()) return false;
    for (llvm::Instruction& instruction : llvm::instructions(subject_.ir)) {
      if (direct_callee(instruction) == nullptr) continue;
      for (Value* argument : llvm::cast<llvm::CallBase>(instruction).args()) {
        const Place other = argument->getType()->isPointerTy() ? subject_.places.locate(argument) : Place();
        if (other.base == &object && other.constant > start && other.constant < start + span) return true;
      }
    }
    return false;
  }

  /// Adds the loan to what the caller needs of its own arrays. Returns whether that need is passed on to its callers.
  bool extend_reach(const Loan& loan, bool is_constant) {
    bool is_passed_on = false;
    for (const Origin& origin : loan.pointees.origins) {
      const auto slot = subject_.slot_of(origin.object);
      if (!slot) continue;
      ArraySummary& ours = subject_.summary.arrays[*slot];
      const auto start = static_cast<std::uint64_t>(loan.place.constant);
      is_passed_on = is_constant && loan.span && start % loan.align == 0;
      ours.has_variable_offsets |= !is_passed_on;
      ours.align = std::max(ours.align, loan.align);
      if (!ours.element) ours.element = callee_.has_stated_contract ? loan.parameter->type : loan.summary->element;
      if (is_passed_on) ours.reach = std::max(ours.reach, start + static_cast<std::uint64_t>(loan.span.value_or(0)));
      if (is_constant && loan.required > 0 && subject_.is_certain(call_))
        ours.certain_reach = std::max(ours.certain_reach, start + static_cast<std::uint64_t>(loan.required));
    }
    return is_passed_on && !subject_.function.has_stated_contract && !subject_.function.is_kernel;
  }

  void check_alignment(const Loan& loan) {
    const Value* object = object_of(loan);
    if (loan.align == 1 || object == nullptr || loan.span == 0) return;
    const auto slot = subject_.slot_of(object);
    const bool is_promised = !slot || subject_.function.has_stated_contract;
    const std::uint64_t base = subject_.alignment_of(object);
    // The address is the constant plus a multiple of this.
    const std::uint64_t known = std::min({base, loan.align, loan.place.is_constant() ? base : loan.place.step});
    const bool is_off = loan.place.constant % static_cast<std::int64_t>(known) != 0;
    if (!is_off && known == loan.align) return;
    subject_.summary.needs_context |= !is_promised && callee_.has_stated_contract;
    if (!is_promised && !subject_.function.is_kernel && loan.place.is_constant() &&
        loan.place.constant % static_cast<std::int64_t>(loan.align) == 0)
      return;

    const std::string need =
        concat(callee_name_, " needs ", quote(loan.parameter->name), " aligned to ", loan.align, " bytes");
    // Code that tests an address's alignment may call only when that is right. An inferred need may be on a path not
    // taken.
    const bool is_unpromised =
        base < loan.align && is_promised && (loan.place.is_constant() || loan.place.step >= loan.align);
    if (!callee_.has_stated_contract || subject_.provenance.is_inspected(object) || (!is_off && !is_unpromised))
      return subject_.doubt(Property::Bounds, need + ", which is not known of the argument", call_);
    std::vector<Note> notes = {callees_side(loan)};
    if (slot)
      notes.push_back({subject_.contract.parameters[*slot].location,
                       concat(caller_name_, " has ", to_string(subject_.contract.parameters[*slot]))});
    violate(
        Property::Bounds,
        concat(need, ", but ", caller_name_, " passes it ", subject_.describe(object),
               is_off ? concat(" plus ", loan.place.constant, " bytes") : concat(", which is aligned only to ", base)),
        std::move(notes));
  }

  static bool is_exclusive(const Loan& loan) { return loan.summary->is_exclusive || loan.stated(); }

  void check_globals(const Loan& loan) {
    if (summary_ == nullptr || !is_exclusive(loan)) return;
    for (const Origin& origin : loan.pointees.origins)
      if (summary_->globals.contains(origin.object))
        subject_.doubt(Property::Aliasing,
                       concat(callee_name_, " also reaches ", subject_.describe(origin.object), " by name"), call_);
  }

  /// Whether two different objects of the caller's can be told apart.
  bool are_disjoint(const Value* first, const Value* second) const {
    if (is_private(first) || is_private(second) ||
        (llvm::isa<llvm::GlobalVariable>(first) && llvm::isa<llvm::GlobalVariable>(second)))
      return true;
    const auto left = subject_.slot_of(first);
    const auto right = subject_.slot_of(second);
    if (!left || !right)
      return subject_.function.is_kernel &&
             (llvm::isa<llvm::GlobalVariable>(first) || llvm::isa<llvm::GlobalVariable>(second));
    if (subject_.contract.allows_inplace(*left, *right)) return false;
    const auto excludes = [&](std::size_t slot, std::size_t other) {
      const Parameter& parameter = subject_.contract.parameters[slot];
      const bool is_stated = parameter.array && parameter.array->access && parameter.access() != Access::Read;
      return subject_.summary.arrays[slot].is_exclusive ||
             (is_stated && !may_share(parameter.access(), subject_.contract.parameters[other].access()));
    };
    // A launch checks the access that is inferred, too.
    const auto is_inferred = [&](std::size_t slot) {
      return subject_.function.is_kernel && subject_.contract.parameters[slot].access() == Access::Mut;
    };
    return excludes(*left, *right) || excludes(*right, *left) || is_inferred(*left) || is_inferred(*right);
  }

  void check_overlap(const Loan& first, const Loan& second) {
    const auto excludes = [](const Loan& loan, const Loan& other) {
      if (loan.summary->is_exclusive && (loan.is_written || other.is_written)) return true;
      if (!loan.stated() || loan.stated() == Access::Read) return false;
      return loan.stated() != Access::Atomic || other.stated().value_or(Access::Atomic) != Access::Atomic;
    };
    if ((!excludes(first, second) && !excludes(second, first)) || first.span == 0 || second.span == 0) return;
    const std::string pair = concat(quote(first.parameter->name), " and ", quote(second.parameter->name));
    const auto distance =
        first.pointees.origins.empty() ? std::nullopt : subject_.places.distance(first.place, second.place);
    // A caller that has no contract only passes the question on.
    subject_.summary.needs_context |= !distance && !subject_.function.has_stated_contract;
    if (!distance) {
      for (const Origin& left : first.pointees.origins)
        for (const Origin& right : second.pointees.origins)
          if (left.object == right.object || !are_disjoint(left.object, right.object))
            subject_.doubt(Property::Aliasing,
                           concat("the arrays that it passes to ", callee_name_, " as ", pair, " may overlap"), call_);
      return;
    }
    const Loan& lower = *distance >= 0 ? first : second;
    const Integer gap = std::abs(*distance);
    const bool in_place = contract_.allows_inplace(first.parameter - contract_.parameters.data(),
                                                   second.parameter - contract_.parameters.data());
    if ((lower.span && gap >= *lower.span) || (gap == 0 && in_place)) return;
    if (gap != 0 && (!lower.is_dense() || gap >= lower.required))
      return subject_.doubt(
          Property::Aliasing,
          concat("the parts of one array that it passes to ", callee_name_, " as ", pair, " may overlap"), call_);
    violate(Property::Aliasing,
            concat(callee_name_, " needs ", pair, " not to overlap, but ", caller_name_, " passes ",
                   gap == 0 ? "" : "overlapping parts of ", subject_.describe(first.pointees.origins.front().object),
                   " for both"),
            {callees_side(first.is_written ? first : second)});
  }

  Subject& subject_;
  llvm::CallBase& call_;
  const LinkedFunction& callee_;
  const Contract& contract_;
  CallEnvironment environment_;
  const Summary* summary_;
  bool is_inlined_;
  std::string caller_name_;
  std::string callee_name_;
  Blocks reached_;
};

} // namespace

void check_lending(Subject& subject, llvm::CallBase& call, const LinkedFunction& callee) {
  CallChecker(subject, call, callee).run();
}

} // namespace ferrule::ownership
