#include "linker/proof/launch.hpp"

#include "abi/support/text.hpp"
#include "abi/tensor_map.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/space.hpp"
#include "linker/analysis/checked_function.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include <set>

namespace ferrule::proof {
namespace {

/// No GPU has addresses, or arrays, beyond this.
constexpr Integer address_limit = power_of_two(57);
/// The same, within shared, local and constant memory.
constexpr Integer window_size = power_of_two(24);
constexpr Integer many_elements = power_of_two(28) - 1;

std::set<std::size_t> mentioned_slots(const Contract& contract) {
  std::set<std::size_t> slots;
  const auto note = [&](const Expression& expression) {
    for_each_name(expression, [&](const Expression& name) { slots.insert(name.slot); });
  };
  for (const auto* clause : {&contract.block, &contract.grid, &contract.requirements, &contract.conditions})
    llvm::for_each(*clause, note);
  if (contract.shared) note(*contract.shared);
  for (const Parameter& parameter : contract.parameters)
    if (parameter.array)
      for (const Size& size : llvm::concat<const Size>(parameter.array->extents, parameter.array->strides))
        if (size) note(*size);
  return slots;
}

/// Whether one of the condition's parts is `first <= second` or `first < second`.
bool states_order(Term condition, Term first, Term second) {
  return llvm::any_of(conjuncts(condition),
                      [&](Term part) { return part == at_most(first, second) || part == less(first, second); });
}

Range range_of(const Type& type) {
  return type.is(ScalarClass::Boolean) ? Range{0, 1} : Range::of_bits(8 * type.size, type.is(ScalarClass::Signed));
}

} // namespace

Launch::Launch(const Contract& contract, llvm::ArrayRef<Expression> limits, const llvm::Function& function,
               Terms& terms)
    : contract(contract), terms(terms), conditions_(contract.requirements) {
  llvm::append_range(conditions_, contract.conditions);
  llvm::append_range(conditions_, limits);
  for (const Expression& condition : conditions_) learn_step(condition);
  // Ranges decide most wraps, so the variables are made a second time, with the ranges that the facts give them.
  declare(function);
  learn_ranges();
  declare(function);
}

void Launch::declare(const llvm::Function& function) {
  facts = terms.truth(true);
  sizes.clear();
  regions_.clear();
  by_object_.clear();
  anchored_.clear();
  declare_slots();
  declare_shape();
  declare_arrays();
  declare_arguments(function);
  for (const Expression& condition : conditions_) facts &= holds(condition);
}

Term Launch::variable(const std::string& name, Range range, Sources sources) {
  const Integer step = steps_.contains(name) ? steps_[name] : 1;
  range = {-floor_divide(-range.low, step), floor_divide(range.high, step)};
  if (const auto known = ranges_.find(name); known != ranges_.end() && known->second.low <= known->second.high)
    range = known->second;
  const Term result = terms.variable(name, range, sources);
  if (result.depends_on(on::size)) sizes.push_back({result, step});
  return result * step;
}

/// From `n % 16 == 0` or `n == m * 16`. A product of such a size then shows its alignment.
void Launch::learn_step(const Expression& condition) {
  if (condition.op == Operator::And)
    for (const Expression& side : condition.operands) learn_step(side);
  const auto is_constant = [](const Expression& side) { return side.op == Operator::Constant; };
  if (condition.op != Operator::Equal) return;
  const auto note = [&](const Expression& size, Integer multiple) {
    if (size.op != Operator::Name) return;
    Integer& step = steps_.try_emplace(size.name, 1).first->second;
    step = std::max(step, multiple);
  };
  if (const Expression& product = condition.operands[1]; product.op == Operator::Multiply)
    for (const Expression& factor : llvm::make_filter_range(product.operands, is_constant))
      note(condition.operands[0], factor.value);
  if (!is_constant(condition.operands[1]) || condition.operands[1].value != 0) return;
  const Expression& rest = condition.operands[0];
  if (rest.op != Operator::Remainder || !is_constant(rest.operands[1])) return;
  // `n * 4 % 16 == 0` says that n is a multiple of 4.
  const Expression* size = &rest.operands.front();
  Integer multiple = rest.operands[1].value;
  while (multiple > 0 && size->op == Operator::Multiply && llvm::any_of(size->operands, is_constant)) {
    const std::size_t side = is_constant(size->operands[0]) ? 0 : 1;
    multiple /= greatest_common_divisor(multiple, size->operands[side].value);
    size = &size->operands[1 - side];
  }
  note(*size, multiple);
}

void Launch::learn_ranges() {
  for (Term fact : conjuncts(facts)) {
    const bool is_negated = fact->kind == Node::Kind::Not;
    if (is_negated) fact = fact->operands[0];
    if (fact->kind != Node::Kind::NonNegative && (is_negated || fact->kind != Node::Kind::Zero)) continue;
    const Polynomial bound(fact->operands[0]);
    const Term name = bound.parts.front().term;
    if (bound.parts.size() != 1 || std::ranges::count(sizes, name, &Monomial::term) == 0) continue;
    Range& range = ranges_.try_emplace(name->symbol->name, name->range).first->second;
    if (!is_negated) range.low = std::max(range.low, -bound.constant);
    if (is_negated || fact->kind == Node::Kind::Zero)
      range.high = std::min(range.high, -bound.constant - (is_negated ? 1 : 0));
  }
}

void Launch::declare_slots() {
  const std::set<std::size_t> mentioned = mentioned_slots(contract);
  std::vector<Term> slots;
  for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
    const Type& type = parameter.type;
    const Sources freedom = mentioned.contains(slot) ? 0 : on::free_value;
    if (parameter.array)
      slots.push_back(terms.variable(parameter.name, {0, address_limit}, on::address));
    else if (type.is_integer() || type.is(ScalarClass::Boolean))
      slots.push_back(variable(parameter.name, range_of(type), on::size | freedom));
    else
      slots.emplace_back();
  }
  for (const std::string& name : contract.bound_names)
    slots.push_back(variable(name, Range::of_bits(64, true), on::size));
  scope_.emplace(contract, std::move(slots), terms);
  scope_->make_open = [this](const std::string& name, Range range) {
    return variable(name, range, on::size | (name.starts_with("device.") ? 0 : on::free_value));
  };
}

void Launch::declare_shape() {
  const auto declare_sizes = [&](const std::vector<Expression>& clause, const char* name,
                                 const std::array<Integer, 3>& most) {
    Triple shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string label = concat(name, '.', "xyz"[axis]);
      if (clause.empty() && (axis == 0 || !contract.is_kernel())) {
        shape[axis] = variable(label, {1, most[axis]}, on::size | on::free_value);
        continue;
      }
      const Term size = axis < clause.size() ? scope_->value(clause[axis]) : terms.constant(1);
      // A thread runs, so the launch is not empty.
      facts &= within(size, {1, most[axis]});
      if (const Polynomial product(size); product.constant == 0 && product.parts.size() == 1)
        for (const Term factor : atoms_of(product.parts.front().term))
          facts &= factor->range.low >= 0 ? non_negative(factor - 1) : ~is_zero(factor);
      shape[axis] = size->range.lies_in({0, most[axis]}) ? size : variable(label, {1, most[axis]}, on::size);
      facts &= equal(shape[axis], size);
    }
    return shape;
  };
  block_size =
      declare_sizes(contract.collective ? contract.collective->block : contract.block, "blockDim", max_block_shape);
  grid_size = declare_sizes(contract.grid, "gridDim", max_grid_shape);
  for (std::size_t axis = 0; axis < thread.size(); ++axis) {
    const auto index = [&](Term size, Sources sources) {
      const Term result = terms.variable("", {0, std::max<Integer>(size->range.high - 1, 0)}, sources);
      facts &= less(result, size);
      return result;
    };
    thread[axis] = index(block_size[axis], on::thread);
    block[axis] = index(grid_size[axis], on::block);
  }
  identity = terms.variable("", {}, on::thread | on::block);
  dynamic_shared = contract.shared ? scope_->value(*contract.shared)
                                   : variable("shared memory", {0, window_size}, on::size | on::free_value);
  facts &= within(dynamic_shared, {0, window_size});
}

void Launch::declare_arrays() {
  for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
    if (!parameter.array) continue;
    const Term base = scope_->slots[slot];
    Region& region = regions_.emplace_back(nullptr, Region::Visibility::Grid, base, base, parameter.alignment(),
                                           parameter.type.size);
    region.slot = slot;
    region.space = static_cast<unsigned>(contract.is_kernel() ? Space::Global : Space::Generic);
    add_anchor(base, region);
    const auto may_be_same = [&](const auto& pair) { return pair[0].slot == slot || pair[1].slot == slot; };
    region.is_input =
        contract.is_kernel() && parameter.access() == Access::Read && llvm::none_of(contract.inplace, may_be_same);
    region.is_stated = llvm::all_of(llvm::concat<const Size>(parameter.array->extents, parameter.array->strides),
                                    [](const Size& size) { return size.has_value(); });
    if (!region.is_stated && !contract.is_kernel()) continue;
    const Layout& layout = region.layout.emplace(scope_->layout(slot));
    Term checked = layout.is_dense() ? non_negative(-layout.axes[0].extent + address_limit) : terms.truth(true);
    for (std::size_t axis = 0; axis < parameter.array->extents.size(); ++axis)
      checked &= within(scope_->extent(slot, axis), {0, address_limit});
    facts &= implies(layout.is_present, checked);
  }
}

void Launch::declare_arguments(const llvm::Function& function) {
  arguments.clear();
  Recipe recipe = contract.effective_recipe();
  if (!contract.is_kernel()) {
    recipe.clear();
    for (std::size_t slot = 0; slot < contract.parameters.size(); ++slot)
      recipe.push_back({.value = contract.name_of(slot)});
  }
  for (const auto& [argument, step] : llvm::zip(function.args(), recipe)) {
    Term& value = arguments.emplace_back();
    // Messages name an array by its object.
    for (Region& region : regions_)
      if (step.is_map() && region.slot == step.value.slot && region.object == nullptr) region.object = &argument;
    // No launch gets a descriptor of a larger array.
    if (const std::size_t slot = step.value.slot; step.kind == RecipeStep::Kind::Descriptor)
      for (const std::size_t axis : llvm::seq(contract.parameters[slot].array->extents.size()))
        facts &= implies(scope_->layout(slot).is_present,
                         at_most(scope_->extent(slot, axis), terms.constant(max_tensor_map_extent)));
    if (argument.hasByValAttr()) continue;
    if (step.kind == RecipeStep::Kind::Computed) {
      value = scope_->value(step.value);
      if (step.type.is_integer()) facts &= within(value, range_of(step.type));
    } else if (step.kind == RecipeStep::Kind::Argument) {
      value = scope_->slots[step.value.slot];
      for (Region& region : regions_)
        if (region.slot == step.value.slot) by_object_[region.object = &argument] = &region;
    }
    // A parameter that is wider than its value need not be extended in any particular way.
    const auto* word = llvm::dyn_cast<llvm::IntegerType>(argument.getType());
    const Type& type =
        step.kind == RecipeStep::Kind::Argument ? contract.parameters[step.value.slot].passed_type() : step.type;
    if (word != nullptr && word->getBitWidth() > 8 * type.size) value = {};
  }
}

Term Launch::window(unsigned space) {
  if (space <= static_cast<unsigned>(Space::Global)) return terms.constant(0);
  Term& start = windows_[space];
  return start ? start : start = terms.variable("", {1, address_limit / window_size}, on::address) * window_size;
}

Region& Launch::region_of(const llvm::Value& object) {
  Region*& known = by_object_[&object];
  if (known != nullptr) return *known;
  const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(&object);
  const auto* local = llvm::dyn_cast<llvm::AllocaInst>(&object);
  const auto* copy = llvm::dyn_cast<llvm::Argument>(&object);
  const llvm::DataLayout& data = global != nullptr  ? global->getDataLayout()
                                 : local != nullptr ? local->getDataLayout()
                                                    : copy->getParent()->getDataLayout();
  llvm::Type* type = global != nullptr  ? global->getValueType()
                     : local != nullptr ? local->getAllocatedType()
                                        : copy->getParamByValType();
  const auto space = global != nullptr ? static_cast<Space>(global->getAddressSpace()) : Space::Local;
  const std::uint64_t align = object.getPointerAlignment(data).value();
  const Term start = window(static_cast<unsigned>(space));
  const Term anchor = terms.variable(
      "", start.constant() ? Range{1, address_limit / align} : Range{0, window_size / align}, on::address);
  Region::Visibility visibility = space == Space::Shared ? Region::Visibility::Block : Region::Visibility::Grid;
  if (global == nullptr) visibility = Region::Visibility::Thread;
  known = &regions_.emplace_back(&object, visibility, anchor, start + anchor * align, align);
  add_anchor(anchor, *known);
  known->space = CheckedFunction::space_of(object);

  known->is_input = global != nullptr && (global->isConstant() || space == Space::Const);
  if (global != nullptr && is_dynamic_shared(*global))
    known->layout = Layout::of_bytes(dynamic_shared);
  else if (global != nullptr ? !global->isDeclaration() : local == nullptr || !local->isArrayAllocation())
    known->layout = Layout::of_bytes(terms.constant(data.getTypeAllocSize(type).getFixedValue()));
  while (type->isArrayTy()) type = type->getArrayElementType();
  known->element = std::max<std::uint64_t>(data.getTypeAllocSize(type), 1);
  return *known;
}

Term Launch::address_facts(Term formula) {
  Term known = terms.truth(true);
  for_each_node(formula, on::address, [&](Term atom) {
    const Region* region = anchored_at(atom);
    if (region == nullptr || !region->slot || !region->layout) return;
    // The address of an empty array is not checked.
    Term has_elements = region->layout->is_present;
    for (const Layout::Axis& axis : region->layout->axes) has_elements &= non_negative(axis.extent - 1);
    known &= implies(has_elements, non_negative(atom - 1) & is_zero(remainder(atom, region->align)));
  });
  return known;
}

Layout Launch::declared_layout(const Region& region) {
  return region.slot ? scope().layout(*region.slot, Scope::Axes::Kept) : region.layout.value_or(Layout());
}

Term Launch::is_ordinary(Integer most, Strides strides) {
  Term usual = terms.truth(true);
  for (const auto& [size, step] : sizes) {
    const Integer limit = most / step + (step > 1 ? 1 : 0);
    if (size->range.low <= most / step + 1 && size->range.high >= -limit)
      usual &= within(size, {size->range.high < 0 ? -limit : 0, limit});
  }
  for (const Region& region : regions_) {
    if (!region.slot || !region.layout) continue;
    const bool is_written =
        llvm::is_contained({Access::Write, Access::Mut}, contract.parameters[*region.slot].access());
    const auto step = [](const Layout::Axis& axis) {
      return choose(non_negative(axis.stride), axis.stride, -axis.stride);
    };
    const auto span = [&](const Layout::Axis& axis) { return axis.extent * step(axis); };
    const llvm::ArrayRef axes = region.layout->axes;
    for (const auto& [place, axis] : llvm::enumerate(axes)) {
      usual &= non_negative(axis.extent - 1) | terms.truth(axis.extent.constant().has_value());
      if (strides == Strides::RowMajor) {
        if (place == 0) usual &= non_negative(-axis.extent * axis.stride + many_elements * region.element);
        if (place > 0) usual &= at_most(axis.extent * axis.stride, axes[place - 1].stride);
        continue;
      }
      usual &= non_negative(-span(axis) + many_elements * region.element);
      // No launch lets the elements of a written array overlap.
      for (const Layout::Axis& outer : axes.take_front(is_written ? place : 0))
        usual &= at_most(span(axis), step(outer)) | at_most(span(outer), step(axis));
    }
  }
  return usual;
}

Term Launch::load(const Region& region, Term offset, unsigned width) {
  const Symbol*& contents = contents_[{&region, width}];
  if (contents == nullptr) {
    const bool is_signed = !region.slot || !contract.parameters[*region.slot].type.is(ScalarClass::Unsigned);
    const Sources sources = llvm::isa<llvm::Argument>(region.object) && !region.slot ? on::free_value : on::input;
    contents = &terms.declare({"", Range::of_bits(width, is_signed), sources});
    sources_[contents] = &region;
  }
  return terms.apply(*contents, offset);
}

Term Launch::assumptions(Term formula) {
  Term assumed = terms.truth(true);
  for (const Assumption& clause : contract.assumptions) assumed &= assumption(clause, formula);
  return assumed;
}

Term Launch::condition_of(const Assumption& clause, llvm::ArrayRef<Term> elements) {
  if (!clause.condition) return terms.truth(true);
  std::vector<Term>& slots = scope().slots;
  llvm::append_range(slots, elements);
  const Term condition = holds(*clause.condition);
  slots.resize(slots.size() - elements.size());
  return condition;
}

Term Launch::assumption(const Assumption& clause, Term formula) {
  const Region& region = *std::ranges::find(regions_, clause.array.slot, &Region::slot);
  const bool is_about_pairs = clause.kind != Assumption::Kind::All || clause.elements.size() == 2;
  Term assumed = terms.truth(true);
  if (!region.layout || (is_about_pairs && !region.layout->is_dense())) return assumed;

  // Each value that is loaded from the array, and whether it is an element that the clause speaks of.
  std::vector<std::pair<Term, Term>> elements;
  for_each_node(formula, on::input, [&](Term atom) {
    if (loaded_from(atom) != &region ||
        atom->symbol->range.high - atom->symbol->range.low + 1 != power_of_two(8 * region.element))
      return;
    const Term offset = atom->operands[0];
    Term is_meant =
        region.layout->contains(offset, terms.constant(region.element)) & is_zero(remainder(offset, region.element));
    if (clause.kind != Assumption::Kind::All) is_meant &= condition_of(clause, atom);
    elements.emplace_back(atom, is_meant);
  });
  const auto holds_of_pair = [&](Term first, Term second) {
    const Term distance = second->operands[0] - first->operands[0];
    if (clause.kind == Assumption::Kind::Distinct) return implies(equal(first, second), is_zero(distance));
    if (clause.kind == Assumption::Kind::Ascending) return implies(non_negative(distance), at_most(first, second));
    const Term condition = condition_of(clause, {first, second});
    const Term of_neighbours = implies(is_zero(distance - region.element), condition);
    // If no element is less than the one before it, then by induction the array ascends.
    if (!states_order(condition, first, second)) return of_neighbours;
    return of_neighbours & implies(non_negative(distance), at_most(first, second));
  };
  for (const auto& [first, is_first_meant] : elements) {
    if (!is_about_pairs) assumed &= implies(is_first_meant, condition_of(clause, first));
    for (const auto& [second, is_second_meant] : elements)
      if (is_about_pairs && first != second)
        assumed &= implies(is_first_meant & is_second_meant, holds_of_pair(first, second));
  }
  return assumed;
}

bool is_launch_size(Term atom) {
  if (!atom->is_variable() || !atom.depends_on(on::size)) return false;
  const std::string& name = atom->symbol->name;
  return !name.starts_with("gridDim.") && !name.starts_with("blockDim.") && name != "shared memory";
}

} // namespace ferrule::proof
