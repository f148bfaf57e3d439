// Every function is first described as C would see it, with each size a parameter of its own. For a kernel the sizes
// then become names that a launch binds from the arrays, and a requirement that equates two of them leaves one name.
#include "frontends/simt/interface.hpp"

#include "abi/contract_resolver.hpp"
#include "abi/limits.hpp"
#include "abi/support/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/ir/draft.hpp"
#include "frontends/simt/admission.hpp"
#include "frontends/simt/clauses.hpp"

#include <bit>
#include <set>

namespace ferrule::simt {
namespace {

using clang::APValue;
using clang::QualType;

// As in the library.
enum class Right : std::uint8_t { Read, Own, AtomicInBlock, AtomicInDevice, AtomicInSystem };
enum class Owner : std::uint8_t { Grid, Block, Warp, Thread };

constexpr std::array<const char*, 4> extent_names = {"batches", "planes", "rows", "columns"};

std::int64_t number(const APValue& value) { return value.getInt().getExtValue(); }

Shape triple(const APValue& array) {
  Shape sizes;
  for (unsigned axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] =
        number(axis < array.getArrayInitializedElts() ? array.getArrayInitializedElt(axis) : array.getArrayFiller());
  return sizes;
}

std::vector<Expression> constants(const Shape& shape, const Location& location) {
  std::vector<Expression> sizes;
  for (const Integer size : significant_sizes(shape)) sizes.push_back({.value = size, .location = location});
  return sizes;
}

Expression name_expression(const std::string& name) { return {.op = Operator::Name, .name = name}; }

Expression ceil_div(Expression total, Integer part) {
  return part == 1 ? total : Expression::binary(Operator::CeilDiv, std::move(total), Expression::constant(part));
}

std::size_t count_nodes(const Expression& expression) {
  std::size_t count = 1;
  for (const Expression& operand : expression.operands) count += count_nodes(operand);
  return count;
}

bool mentions(const Expression& expression, const std::string& name) {
  bool found = false;
  for_each_name(expression, [&](const Expression& other) { found |= other.name == name; });
  return found;
}

void replace(Expression& expression, const std::string& name, const Expression& value) {
  if (expression.op == Operator::Name && expression.name == name)
    expression = value;
  else
    for (Expression& operand : expression.operands) replace(operand, name, value);
}

class Deriver {
public:
  Deriver(const clang::FunctionDecl& function, const Library& library)
      : function_(function), library_(library), is_kernel_(function.hasAttr<clang::CUDAGlobalAttr>()) {}

  Boundary run(const std::string& name) {
    contract_ = {
        .kind = is_kernel_ ? FunctionKind::Kernel : FunctionKind::Device, .name = name, .location = locate(function_)};
    signature_.depth = Signature::Depth::Source;
    if (!function_.getReturnType()->isVoidType()) signature_.result = plain_type(function_.getReturnType(), function_);
    contract_.result = spellable(signature_.result);
    for (const clang::ParmVarDecl* parameter : function_.parameters()) taken_.insert(parameter->getName().str());
    for (const clang::ParmVarDecl* parameter : function_.parameters()) add_parameter(*parameter);

    Clauses clauses = take_clauses(function_, names_, library_);
    contract_.grid = std::move(clauses.grid);
    contract_.cost = std::move(clauses.cost);
    if (is_kernel_) describe_launch();
    pending_ = std::move(clauses.requirements);
    while (!pending_.empty()) {
      const Expression requirement = pending_.front();
      pending_.erase(pending_.begin());
      if (!absorb(requirement)) contract_.requirements.push_back(requirement);
    }
    std::erase_if(contract_.parameters, [&](const Parameter& parameter) {
      return is_kernel_ && sizes_.contains(parameter.name) && !counts_.contains(parameter.name);
    });
    resolve_names(contract_);
    return {passings_, contract_, {{}, contract_.location, signature_}};
  }

private:
  Location locate(const clang::Decl& declaration) const {
    return location_of(declaration.getLocation(), library_.ast.getSourceManager());
  }

  [[noreturn]] void fail(const clang::NamedDecl& declaration, const std::string& cause) const {
    const bool is_result = &declaration == &function_;
    const std::string what = declaration.getName().empty() ? "this parameter" : Library::spell(declaration);
    throw Error(locate(declaration), concat(is_result ? "the result of " : "", what, ' ', cause));
  }

  Type plain_type(QualType type, const clang::NamedDecl& user) const {
    const std::string is = "is " + library_.spell(type);
    if (const Objection objection = object_to_type(type, library_)) throw Error(locate(user), *objection);
    if (any_part(type,
                 [&](QualType part, const clang::CXXRecordDecl*) { return library_.mark_of(part, "tile") != nullptr; }))
      fail(user,
           is + ", and a tile is spread over the threads, so it cannot cross to other code; map the function over it");
    if (type->isPointerType() && library_.has_tiles())
      fail(user, is + ", a raw pointer, which has no extent; use a Tensor to read, or a Partition to write");
    if (type->isPointerType())
      fail(user, is + ", a raw pointer, which has no extent; use a Slice to read, " +
                     (is_kernel_ ? "a Disjoint to write, or an Atomic" : "or a Span to write"));
    const Type converted = type_of(type, library_.ast);
    if (!library_.is_inert(type))
      fail(user,
           is + ", which borrows or calls something, so it cannot cross to other code; pass each view on its own");
    if (!type.isTriviallyCopyableType(library_.ast) || converted.size == 0 ||
        (type->isRecordType() && !type->getAsRecordDecl()->canPassInRegisters()))
      fail(user, is + ", which is not plain data, so it cannot cross to other code");
    return converted;
  }

  std::string fresh_name(std::string name) {
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  void add_physical(Parameter parameter, Type type) {
    signature_.parameters.push_back({parameter.name, std::move(type)});
    contract_.parameters.push_back(std::move(parameter));
  }

  Expression add_size(const std::string& name, Scalar scalar, const Location& location) {
    sizes_.insert(name);
    add_physical({.name = name, .type = Type::of(scalar), .location = location}, Type::of(scalar));
    return name_expression(name);
  }

  void add_parameter(const clang::ParmVarDecl& parameter) {
    const QualType type = parameter.getType();
    ParameterNames& names = names_[&parameter];
    const std::string spelled = identifier(parameter.getName(), "");
    const bool is_repeated = contract_.find_parameter(spelled).has_value();
    names.name = spelled.empty() || is_repeated ? fresh_name(concat("arg", passings_.size())) : spelled;
    Passing& passing = passings_.emplace_back();
    const auto argument = [&](unsigned index) {
      return cast<clang::ClassTemplateSpecializationDecl>(type->getAsCXXRecordDecl())->getTemplateArgs()[index];
    };

    if (const auto* view = library_.mark_of(type, "view")) {
      const auto right = static_cast<Right>(number(mark_argument(*view, 0)));
      if (is_kernel_ && right == Right::Own)
        fail(parameter, "is a Span, which every thread would own at once; use a Disjoint");
      if (is_kernel_ && right == Right::AtomicInBlock)
        fail(parameter, "is atomic only within a block, but all blocks share it; use MemoryScope::Device");
      if (right == Right::AtomicInBlock)
        fail(parameter, "is shared memory, which no contract can say; pass it within one file");
      const auto rank = static_cast<unsigned>(number(mark_argument(*view, 1)));
      passing = {Passing::Kind::View, rank, number(mark_argument(*view, 2)) != 0 ? rank : rank - 1};
      constexpr std::array<Access, 3> accesses = {Access::Read, Access::Mut, Access::Atomic};
      add_view(parameter, argument(0).getAsType(), accesses[std::min<std::size_t>(static_cast<std::size_t>(right), 2)]);
    } else if (const auto* part = library_.mark_of(type, "part")) {
      if (!is_kernel_ || static_cast<Owner>(number(mark_argument(*part, 0).getStructField(0))) != Owner::Grid)
        fail(parameter, "is divided among threads, which only a kernel's Disjoint can tell other code; pass a Span");
      const auto rank = static_cast<unsigned>(argument(1).getAsIntegral().getZExtValue());
      passing = {Passing::Kind::View, rank, rank - 1};
      // Whether it is also read is inferred.
      add_view(parameter, argument(0).getAsType(), std::nullopt);
      if (!first_output_) first_output_ = {mark_argument(*part, 1), names.extents};
    } else if (const auto* tensor = library_.mark_of(type, "tensor")) {
      const auto rank = static_cast<unsigned>(argument(1).getAsIntegral().getZExtValue());
      passing = {Passing::Kind::View, rank, rank};
      add_view(parameter, argument(0).getAsType(),
               number(mark_argument(*tensor, 0)) != 0 ? Access::Atomic : Access::Read);
    } else if (library_.mark_of(type, "partition") != nullptr) {
      if (!function_.hasBody())
        fail(parameter, "is a Partition, which no function of another file can be given; store what that returns");
      const unsigned rank = argument(1).pack_size();
      passing = {Passing::Kind::View, rank, rank};
      for (const clang::TemplateArgument& size : argument(1).pack_elements())
        passing.cell.push_back(size.getAsIntegral().getExtValue());
      add_view(parameter, argument(0).getAsType(), std::nullopt);
    } else if (is_kernel_ && library_.mark_of(type, "dynamic") != nullptr) {
      passing = {.kind = Passing::Kind::DynamicShared, .element = plain_type(argument(0).getAsType(), parameter)};
      names.extents = {add_size(names.name, Scalar::U64, locate(parameter))};
      counts_.insert(names.name);
      add_dynamic_shared(names.extents.front(), passing.element);
    } else if (type->isReferenceType()) {
      if (is_kernel_)
        fail(parameter, "is a reference, which every thread would share; pass a value, a Slice or a Disjoint");
      add_reference(parameter, type->getPointeeType());
    } else {
      const Type value = plain_type(type, parameter);
      add_physical({names.name, spellable(value), std::nullopt, locate(parameter)}, value);
    }
  }

  /// An `Array` crosses as a built-in array does, which is how other languages would take it.
  void add_reference(const clang::ParmVarDecl& parameter, QualType referent) {
    const Type whole = plain_type(referent.getUnqualifiedType(), parameter);
    const clang::CXXRecordDecl* record = referent->getAsCXXRecordDecl();
    const bool is_wrapped = record != nullptr && library_.owns(*record) && record->getName() == "Array" &&
                            whole.fields.size() == 1 && whole.fields.front().type.size == whole.size;
    const Type& inner = is_wrapped ? whole.fields.front().type : whole;
    const bool is_array = inner.is(Type::Kind::Array);
    const Type& element = is_array ? *inner.element : inner;
    const bool is_const = library_.ast.getBaseElementType(referent).isConstQualified();
    const ArraySpec spec{.access = is_const ? Access::Read : Access::Mut,
                         .extents = {Expression::constant(is_array ? inner.count() : 1)},
                         .align = whole.align > element.align ? whole.align : 0};
    add_physical({names_[&parameter].name, spellable(element), spec, locate(parameter)},
                 Type::pointer_to(element, is_const));
  }

  void add_view(const clang::ParmVarDecl& parameter, QualType element_type, std::optional<Access> access) {
    const Passing& passing = passings_.back();
    ParameterNames& names = names_[&parameter];
    const Type element = plain_type(element_type, parameter);
    const std::size_t slot = contract_.parameters.size();
    const Location location = locate(parameter);
    add_physical({names.name, spellable(element), std::nullopt, location},
                 Type::pointer_to(element, access == Access::Read));
    // A kernel's matrices have 32-bit sides and row strides, which halves the cost of their index arithmetic.
    const bool is_narrow = is_kernel_ && passing.rank > 1 && !library_.has_tiles();
    for (unsigned axis = 0; axis < passing.rank; ++axis) {
      const char* role = passing.rank == 1 ? "size" : extent_names[axis + extent_names.size() - passing.rank];
      names.extents.push_back(
          add_size(fresh_name(concat(names.name, '_', role)), is_narrow ? Scalar::I32 : Scalar::U64, location));
    }
    for (unsigned axis = 0; axis < passing.rank; ++axis)
      names.strides.push_back(
          axis < passing.strides ? add_size(fresh_name(concat(names.name, "_stride", axis)),
                                            is_narrow && axis + 2 >= passing.rank ? Scalar::I32 : Scalar::I64, location)
                                 : Expression::constant(1));
    ArraySpec spec{access, {names.extents.begin(), names.extents.end()}};
    if (passing.strides != 0) spec.strides = {names.strides.begin(), names.strides.end()};
    contract_.parameters[slot].array = std::move(spec);
  }

  /// Each part starts where the one before it ends, rounded up as entries.cpp does.
  void add_dynamic_shared(const Expression& count, const Type& element) {
    Expression bytes = Expression::binary(Operator::Multiply, count, Expression::constant(element.size));
    if (const auto before = contract_.shared) {
      const Integer align = dynamic_shared_alignment(element);
      bytes = Expression::binary(
          Operator::Add, Expression::binary(Operator::Multiply, ceil_div(*before, align), Expression::constant(align)),
          bytes);
    }
    contract_.shared = bytes;
  }

  void describe_launch() {
    Shape block = {256, 1, 1};
    Integer cluster = 1;
    const auto* mark = find_mark(function_, "kernel");
    if (mark != nullptr && mark->args_size() == 1 &&
        library_.mark_of(mark->args_begin()[0]->getType(), "launch") != nullptr) {
      const APValue launch = mark_argument(*mark, 0);
      block = triple(launch.getStructField(0));
      cluster = number(launch.getStructField(2));
      const Shape grid = triple(launch.getStructField(1));
      if (contract_.grid.empty() && grid[0] != -1) contract_.grid = constants(grid, contract_.location);
    }
    contract_.block = constants(block, contract_.location);
    if (cluster != 1) contract_.cluster = constants({cluster, 1, 1}, contract_.location);
    if (contract_.grid.empty() && first_output_) {
      cover(first_output_->first, first_output_->second, block);
      if (Expression& blocks = contract_.grid.front(); cluster > 1)
        blocks = Expression::binary(Operator::Multiply, ceil_div(blocks, cluster), Expression::constant(cluster));
    }

    Recipe& recipe = contract_.recipe.emplace();
    for (const Parameter& parameter : contract_.parameters)
      recipe.push_back({sizes_.contains(parameter.name) ? RecipeStep::Kind::Computed : RecipeStep::Kind::Argument,
                        name_expression(parameter.name), parameter.type});
  }

  /// Sets the grid that gives one cell of an array to each owner, in the way that Part in disjoint.hpp assigns them.
  void cover(const APValue& cut, const std::vector<Expression>& extents, const Shape& block) {
    const auto owner = static_cast<Owner>(number(cut.getStructField(0)));
    const Shape cell = triple(cut.getStructField(2));
    std::vector<std::size_t> axes;
    for (std::size_t axis = extents.size(); axis-- > 0;)
      if (cell[axis] != 0) axes.push_back(axis);
    Shape owners = {owner == Owner::Warp ? (thread_count(block) + 31) / 32 : 1, 1, 1};
    if (owner == Owner::Thread) owners = axes.size() == 1 ? Shape{thread_count(block), 1, 1} : block;
    for (const auto& [dimension, axis] : llvm::enumerate(axes))
      contract_.grid.push_back(ceil_div(extents[axis], cell[axis] * owners[dimension]));
    if (axes.empty()) contract_.grid = {Expression::constant(1)};
  }

  /// Folds a requirement into a parameter's type, as an alignment or an extent. Returns false if it cannot.
  bool absorb(const Expression& requirement) {
    if (requirement.op == Operator::Constant && requirement.value != 0) return true;
    if (requirement.op == Operator::Aligned) {
      const Expression& bytes = requirement.operands[1];
      auto& array = contract_.parameters[contract_.find_parameter(requirement.operands[0].name).value_or(0)].array;
      if (!array || bytes.op != Operator::Constant || bytes.value > 4096 ||
          !std::has_single_bit(static_cast<std::uint64_t>(bytes.value)))
        return false;
      array->align = std::max(array->align, static_cast<std::uint64_t>(bytes.value));
      return true;
    }
    if (!is_kernel_ || requirement.op != Operator::Equal) return false;
    // What is written or allocated takes its size from what is read, so that a launch can work the one out from the
    // other.
    const auto rank = [&](const Expression& size, const Expression& value) -> std::size_t {
      if (size.op != Operator::Name || !sizes_.contains(size.name) || mentions(value, size.name)) return 0;
      const std::size_t slot = contract_.find_parameter(size.name).value_or(0);
      std::size_t array = slot;
      while (array > 0 && !contract_.parameters[array].array) --array;
      const bool is_read = contract_.parameters[array].access() == Access::Read;
      return slot + 1 + contract_.parameters.size() * (counts_.contains(size.name) ? 2 : static_cast<int>(!is_read));
    };
    const std::size_t left = rank(requirement.operands[0], requirement.operands[1]);
    const std::size_t right = rank(requirement.operands[1], requirement.operands[0]);
    if (left == 0 && right == 0) return false;
    return substitute(requirement.operands[left > right ? 0 : 1].name, requirement.operands[left > right ? 1 : 0]);
  }

  /// Puts the value in place of a size's name. Returns false if that would make the contract too long, as a chain of
  /// `b.size() == a.size() + a.size()` would by doubling it at each step. The equation then stays a requirement.
  bool substitute(const std::string& name, const Expression& value) {
    std::size_t uses = 0;
    for_each_expression([&](const Expression& expression) {
      for_each_name(expression, [&](const Expression& used) { uses += used.name == name ? 1 : 0; });
    });
    const std::size_t growth = uses * (count_nodes(value) - 1);
    if (growth > allowed_growth_) return false;
    allowed_growth_ -= growth;
    counts_.erase(name);
    for_each_expression([&](Expression& expression) { replace(expression, name, value); });
    return true;
  }

  void for_each_expression(llvm::function_ref<void(Expression&)> apply) {
    for (Parameter& parameter : contract_.parameters)
      if (parameter.array)
        for (Size& size : llvm::concat<Size>(parameter.array->extents, parameter.array->strides))
          if (size) apply(*size);
    llvm::for_each(llvm::concat<Expression>(contract_.grid, contract_.requirements, pending_), apply);
    if (contract_.shared) apply(*contract_.shared);
    if (contract_.cost) apply(*contract_.cost);
    if (contract_.recipe)
      for (RecipeStep& step : *contract_.recipe) apply(step.value);
  }

  const clang::FunctionDecl& function_;
  const Library& library_;
  bool is_kernel_;
  Contract contract_;
  Signature signature_;
  std::vector<Passing> passings_;
  NameTable names_;
  std::set<std::string> taken_;
  /// The parameters that stand for extents and strides.
  std::set<std::string> sizes_;
  /// Those of them that count a DynamicShared, and that a launch must give.
  std::set<std::string> counts_;
  std::vector<Expression> pending_;
  /// How many more nodes substitute() may add to the contract's expressions.
  std::size_t allowed_growth_ = max_operands;
  /// The first cut of the first Disjoint, and its extents.
  std::optional<std::pair<APValue, std::vector<Expression>>> first_output_;
};

} // namespace

Boundary derive_boundary(const clang::FunctionDecl& function, const std::string& name, const Library& library) {
  return Deriver(function, library).run(name);
}

} // namespace ferrule::simt
