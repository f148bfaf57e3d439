#include "abi/contract_resolver.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"
#include "abi/tensor_map.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace ferrule {
namespace {

bool is_truth_value(std::string_view name) { return name == "true" || name == "false"; }

/// Of an expression that may not be resolved yet. An unknown name does not count, and gets its error later.
bool depends_on_launch(const Expression& expression, const Contract& contract) {
  const auto is_it = [&](const Size& size) {
    return size && size->op == Operator::Name && size->name == expression.name;
  };
  const auto binds_it = [&](const Parameter& parameter) {
    return parameter.name == expression.name ||
           (parameter.array && (std::ranges::any_of(parameter.array->extents, is_it) ||
                                std::ranges::any_of(parameter.array->strides, is_it)));
  };
  if (expression.op == Operator::Name)
    return !is_truth_value(expression.name) &&
           std::ranges::count(contract.constants, expression.name, &Constant::name) == 0 &&
           std::ranges::any_of(contract.parameters, binds_it);
  return expression.op == Operator::SmCount || std::ranges::any_of(expression.operands, [&](const Expression& operand) {
           return depends_on_launch(operand, contract);
         });
}

/// The one of leaves() that starts at this offset, without listing what may be a million.
const Type* leaf_at(const Type& type, std::uint64_t offset) {
  if (offset >= type.size) return nullptr;
  if (type.is(Type::Kind::Array)) return leaf_at(*type.element, offset % type.element->size);
  for (const Field& field : type.fields)
    if (offset >= field.offset && offset - field.offset < field.type.size)
      return leaf_at(field.type, offset - field.offset);
  return offset == 0 && !type.is(Type::Kind::Struct) ? &type : nullptr;
}

class Resolver {
public:
  explicit Resolver(Contract& contract) : contract_(contract) {}

  void run() {
    std::set<std::string_view> seen;
    for (const Parameter& parameter : contract_.parameters) {
      if (is_truth_value(parameter.name))
        throw Error(parameter.location, concat(quote(parameter.name), " is a value, and cannot name a parameter"));
      if (!seen.insert(parameter.name).second)
        throw Error(parameter.location,
                    concat(quote(contract_.name), " has two parameters named ", quote(parameter.name)));
    }
    for (Constant& constant : contract_.constants) define(constant);
    for (Constant& option : contract_.options) fix(option);
    fill_in_source();
    if (contract_.is_kernel()) for_each_size([&](Expression& size, bool /*extent*/) { bind(size); });
    for_each_size([&](Expression& size, bool extent) { resolve_size(size, extent ? "an extent" : nullptr); });

    resolve_block(contract_.block);
    if (contract_.collective) resolve_block(contract_.collective->block);
    resolve_grid();
    if (contract_.shared) resolve_size(*contract_.shared, "the size of shared memory");
    for (Expression& requirement : contract_.requirements) {
      resolve(requirement);
      if (evaluate(requirement) == 0)
        throw Error(requirement.location, quote(to_string(requirement)) + " is never true");
    }
    for (Expression& condition : contract_.conditions) resolve(condition);
    for (Expression& preference : contract_.preferences) resolve(preference);
    if (contract_.cost) resolve(*contract_.cost);
    for (Assumption& assumption : contract_.assumptions) resolve_assumption(assumption);
    resolve_cluster();
    for (auto& [first, second] : contract_.inplace) {
      resolve_array(first);
      resolve_array(second);
      if (first.slot == second.slot) throw Error(second.location, "'inplace' takes two different arrays");
    }
    if (contract_.recipe)
      for (RecipeStep& step : *contract_.recipe) resolve_step(step);
  }

private:
  template <class Visit> void for_each_size(Visit visit) {
    for (Parameter& parameter : contract_.parameters) {
      if (!parameter.array) continue;
      if (parameter.array->flattens && !contract_.is_kernel())
        throw Error(parameter.location, "only a launch can flatten an array's dimensions");
      for (Size& extent : parameter.array->extents)
        if (extent) visit(*extent, true);
      for (Size& stride : parameter.array->strides)
        if (stride) visit(*stride, false);
    }
  }

  void define(Constant& constant) {
    const Location& location = constant.value.location;
    if (contract_.find_parameter(constant.name) || constants_.contains(constant.name))
      throw Error(location, concat(quote(constant.name), " is already defined"));
    // A printed contract has these words where the text had another constant, or a condition that is now settled.
    const auto is_its_namesake = [&](const Parameter& parameter) { return parameter.type.name == constant.name; };
    if (is_truth_value(constant.name) || constant.name == "none" || scalar_named(constant.name) ||
        (constant.kind == Constant::Kind::Type &&
         (contract_.result.name == constant.name || std::ranges::any_of(contract_.parameters, is_its_namesake))))
      throw Error(location, concat(quote(constant.name), " is a value or a type, and cannot name a constant"));
    fix(constant);
    constants_[constant.name] = &constant;
  }

  void fix(Constant& constant) {
    if (!constant.is_number()) return;
    if (depends_on_launch(constant.value, contract_))
      throw Error(constant.value.location,
                  concat("the value of ", quote(constant.name), " is not known before the launch",
                         contract_.is_kernel() ? "; list its values with 'for', and choose with 'when'" : ""));
    if (const auto other = constants_.find(constant.value.name);
        other != constants_.end() && other->second->is_number())
      constant.kind = other->second->kind;
    resolve(constant.value);
    evaluate(constant.value);
  }

  void fill_in_source() {
    std::string& source = contract_.source;
    for (std::size_t open = 0; (open = source.find('{', open)) != std::string::npos;) {
      const std::size_t close = source.find('}', open);
      const std::string name = source.substr(open + 1, close - open - 1);
      const auto constant = constants_.find(name);
      if (constant == constants_.end() || close == std::string::npos)
        throw Error(contract_.location,
                    concat("the 'from' of ", quote(contract_.name), " uses ", quote(name), ", which is no constant"));
      const std::string text = constant->second->plain_text();
      if (text.find('{') != std::string::npos)
        throw Error(contract_.location, concat(quote(name), " has a '{' in it, and cannot go into a 'from'"));
      source.replace(open, close + 1 - open, text);
      open += text.size();
      if (source.size() > max_token_size)
        throw Error(contract_.location, concat("a name or a string has at most ", max_token_size, " bytes"));
    }
  }

  void resolve_assumption(Assumption& assumption) {
    resolve_array(assumption.array);
    const Parameter& array = contract_.parameters[assumption.array.slot];
    if (!array.type.is_integer())
      throw Error(assumption.array.location, concat("'assume' is for arrays of integers, but ", quote(array.name),
                                                    " holds ", to_string(array.type)));
    if (!assumption.condition) return;
    auto& bound = contract_.bound_names;
    for (const std::string& element : assumption.elements) {
      if (contract_.find_parameter(element) || constants_.contains(element) || std::ranges::count(bound, element) != 0)
        throw Error(assumption.array.location, quote(element) + " is already defined");
      bound.push_back(element);
    }
    resolve(*assumption.condition);
    bound.resize(bound.size() - assumption.elements.size());
  }

  void resolve_cluster() {
    Integer blocks = 1;
    for (Expression& size : contract_.cluster) {
      resolve(size);
      const Integer count = evaluate(size).value_or(0);
      blocks *= count;
      if (count < 1 || blocks > max_cluster_blocks)
        throw Error(size.location,
                    concat("a cluster has constant sizes, and from 1 to ", max_cluster_blocks, " blocks"));
    }
  }

  void bind(const Expression& size) {
    auto& bound = contract_.bound_names;
    if (size.op == Operator::Name && !contract_.find_parameter(size.name) && !constants_.contains(size.name) &&
        !is_truth_value(size.name) && std::ranges::find(bound, size.name) == bound.end())
      bound.push_back(size.name);
  }

  /// `what` names a size that may not be negative.
  void resolve_size(Expression& size, const char* what) {
    resolve(size);
    if (const auto value = evaluate(size); what != nullptr && value && *value < 0)
      throw Error(size.location, concat(what, " cannot be ", to_string(*value)));
  }

  void resolve_grid() {
    for (std::size_t axis = 0; axis < contract_.grid.size(); ++axis) {
      Expression& size = contract_.grid[axis];
      resolve_size(size, "a grid size");
      if (const Integer value = evaluate(size).value_or(0); value > max_grid_shape[axis])
        throw Error(size.location, concat("this grid size must be at most ", to_string(max_grid_shape[axis]), ", not ",
                                          to_string(value)));
    }
  }

  void resolve_block(std::vector<Expression>& sizes) {
    Integer threads = 1;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      resolve(sizes[axis]);
      const Integer size = evaluate(sizes[axis]).value_or(1);
      if (size < 1 || size > max_block_shape[axis])
        throw Error(sizes[axis].location, concat("this block size must be from 1 to ", to_string(max_block_shape[axis]),
                                                 ", not ", to_string(size)));
      threads *= size;
    }
    if (threads > max_block_threads)
      throw Error(sizes[0].location,
                  concat("a block has at most ", max_block_threads, " threads, not ", to_string(threads)));
  }

  const Parameter& resolve_parameter(Expression& name) {
    const auto index = contract_.find_parameter(name.name);
    if (!index) fail_unknown(name);
    name.slot = *index;
    return contract_.parameters[*index];
  }

  const ArraySpec& resolve_array(Expression& name) {
    if (name.op == Operator::Name)
      if (const Parameter& parameter = resolve_parameter(name); parameter.array) return *parameter.array;
    throw Error(name.location, quote(to_string(name)) + " is not an array");
  }

  void resolve(Expression& expression) {
    if (expression.op == Operator::Name) return resolve_integer(expression);
    auto& operands = expression.operands;
    const auto function = std::ranges::find(expression_functions(), expression.op, &FunctionInfo::op);
    const bool takes_array = function != expression_functions().end() && function->takes_array;
    const std::size_t rank = takes_array ? resolve_array(operands[0]).extents.size() : 0;
    for (std::size_t index = takes_array ? 1 : 0; index < operands.size(); ++index) resolve(operands[index]);
    if ((expression.op == Operator::Extent || expression.op == Operator::Stride) &&
        (operands[1].op != Operator::Constant || operands[1].value < 0 || operands[1].value >= rank))
      throw Error(operands[1].location, concat("the axes of ", quote(operands[0].name), " are 0 to ", rank - 1));
  }

  void resolve_integer(Expression& name) {
    const auto& bound = contract_.bound_names;
    if (const auto constant = constants_.find(name.name); constant != constants_.end()) {
      if (!constant->second->is_number())
        throw Error(name.location, concat(quote(name.name), " is ", quote(constant->second->text),
                                          ", but expressions work on integers"));
      name.op = Operator::Constant;
      name.value = evaluate(constant->second->value).value_or(0);
    } else if (const auto found = std::ranges::find(bound, name.name); found != bound.end()) {
      name.slot = contract_.parameters.size() + static_cast<std::size_t>(found - bound.begin());
    } else if (is_truth_value(name.name)) {
      name.op = Operator::Constant;
      name.value = Integer{name.name == "true"};
    } else if (const Parameter& parameter = resolve_parameter(name);
               parameter.array || !(parameter.type.is_integer() || parameter.type.is(ScalarClass::Boolean))) {
      throw Error(name.location,
                  concat(quote(name.name), " is ", parameter.array ? "an array" : to_string(parameter.type),
                         ", but expressions work on integers"));
    }
  }

  void resolve_step(RecipeStep& step) {
    const Location& location = step.value.location;
    switch (step.kind) {
    case RecipeStep::Kind::Argument: step.type = resolve_parameter(step.value).passed_type(); return;
    case RecipeStep::Kind::Field: {
      const Parameter& parameter = resolve_parameter(step.value);
      const Type address = parameter.array ? parameter.passed_type() : Type();
      const Type* part = leaf_at(parameter.array ? address : parameter.type, step.offset);
      if (part == nullptr)
        throw Error(location, concat(quote(step.value.name), " has no field at offset ", step.offset));
      step.type = *part;
      return;
    }
    case RecipeStep::Kind::Computed:
      if (!step.type.is_integer() && !step.type.is(Type::Kind::Pointer))
        throw Error(location, "a recipe computes integers only");
      return resolve(step.value);
    case RecipeStep::Kind::Scratch:
      if (!contract_.is_kernel()) throw Error(location, "only a kernel can be given scratch memory");
      return resolve_size(step.value, "the size of scratch memory");
    case RecipeStep::Kind::TensorMap:
    case RecipeStep::Kind::Descriptor: return resolve_tensor_map(step);
    case RecipeStep::Kind::Struct:
      if (!contract_.is_kernel()) throw Error(location, "only a kernel's recipe can fill a struct");
      for (RecipeStep& member : step.members) {
        resolve_step(member);
        if (member.type.is_aggregate() || member.is_map())
          throw Error(member.value.location, "a struct is filled with numbers and addresses only");
      }
      return;
    }
  }

  void resolve_tensor_map(RecipeStep& step) {
    const Location& location = step.value.location;
    const Parameter& parameter = resolve_parameter(step.value);
    const std::size_t rank = parameter.array ? parameter.array->extents.size() : 0;
    const std::uint64_t size = parameter.type.size;
    if (!contract_.is_kernel()) throw Error(location, "only a kernel can be given a tensor map");
    if (step.kind == RecipeStep::Kind::Descriptor) {
      if (rank == 0 || rank > max_tensor_map_rank || step.box.size() != rank ||
          !parameter.type.is(Type::Kind::Scalar) ||
          std::ranges::any_of(step.box, [](std::uint64_t extent) { return extent == 0 || extent > 256; }) ||
          (step.swizzle != 0 && !is_tensor_map_box(1, step.swizzle)))
        throw Error(location, "a descriptor needs an array of numbers in up to 5 dimensions, a swizzle of 0, 32, 64 or "
                              "128 bytes, and an extent of 1 to 256 on each axis");
      step.type = Type::bytes(sizeof(TensorMap::descriptor), alignof(TensorMap));
      return;
    }
    if (rank < 2 || rank > max_tensor_map_rank || size > 8 || !std::has_single_bit(size))
      throw Error(location, "a tensor map needs an array of 2 to 5 dimensions, with elements of 1, 2, 4 or 8 bytes");
    if (step.box.size() != 2 || step.box[1] > 256 || !is_tensor_map_box(step.box[0], step.box[1] * size))
      throw Error(location, "a tensor map's box has 1 to 256 rows, each of 32, 64 or 128 bytes");
    step.swizzle = step.box[1] * size;
    step.type = Type::bytes(sizeof(TensorMap), alignof(TensorMap));
  }

  [[noreturn]] void fail_unknown(const Expression& name) const {
    std::vector<std::string> known = contract_.bound_names;
    for (const Parameter& parameter : contract_.parameters) known.push_back(parameter.name);
    for (const auto& constant : constants_) known.push_back(constant.first);
    throw Error(name.location, concat("unknown name ", quote(name.name), " in the contract of ", quote(contract_.name),
                                      spelling_hint(name.name, known)));
  }

  Contract& contract_;
  std::map<std::string, const Constant*> constants_;
};

} // namespace

void resolve_names(Contract& contract) { Resolver(contract).run(); }

std::optional<bool> is_settled(const Contract& contract, const Expression& condition) {
  const auto read = [](const Expression* clause) {
    bool holds = true;
    for (; clause->op == Operator::Not; clause = &clause->operands.front()) holds = !holds;
    return std::pair(to_string(*clause), holds);
  };
  const auto [asked, sign] = read(&condition);
  for (const Expression& clause : contract.conditions)
    if (const auto [text, holds] = read(&clause); text == asked) return holds == sign;
  return std::nullopt;
}

Contract restrict_to(Contract contract, Expression condition, bool holds) {
  contract.conditions.push_back(
      holds ? condition : Expression{.op = Operator::Not, .operands = {condition}, .location = condition.location});
  return contract;
}

std::vector<Contract> resolve_variants(const Contract& contract, const std::function<void()>& before_copy) {
  std::vector<Contract> variants = {contract};
  for (std::size_t index = 0; contract.is_kernel() && index < contract.constants.size(); ++index) {
    const Constant& constant = contract.constants[index];
    if (constant.kind != Constant::Kind::Boolean || !depends_on_launch(constant.value, contract)) continue;
    if (variants.size() > max_variants)
      throw Error(contract.location, concat("a declaration has at most ", max_variants, " variants"));
    for (const Contract& whole : std::exchange(variants, {})) {
      const std::optional<bool> known = is_settled(whole, constant.value);
      for (const bool holds : {true, false}) {
        if (known == !holds) continue;
        before_copy();
        variants.push_back(known ? whole : restrict_to(whole, constant.value, holds));
        variants.back().constants[index].value = {
            .op = Operator::Name, .name = holds ? "true" : "false", .location = constant.value.location};
      }
    }
  }
  std::ranges::for_each(variants, resolve_names);
  std::erase_if(variants, [](const Contract& variant) {
    return std::ranges::any_of(variant.conditions,
                               [](const Expression& condition) { return evaluate(condition) == 0; });
  });
  for (Contract& variant : variants)
    std::erase_if(variant.conditions, [](const Expression& condition) { return evaluate(condition).has_value(); });
  return variants;
}

} // namespace ferrule
