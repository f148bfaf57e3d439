// A function's contract: its parameters, what it may do with them, and how it is launched or called.
// docs/contracts.md describes the language.
#pragma once

#include "abi/expression.hpp"
#include "abi/type.hpp"
#include "abi/verdict.hpp"

#include <map>

namespace ferrule {

enum class Access : std::uint8_t { Read, Write, Mut, Atomic };
constexpr std::array<std::string_view, 4> access_names = {"read", "write", "mut", "atomic"};
constexpr std::string_view to_string(Access access) { return access_names[static_cast<std::size_t>(access)]; }

/// Whether two arguments may have an element in common.
constexpr bool may_share(Access left, Access right) {
  return left == right && (left == Access::Read || left == Access::Atomic);
}

constexpr std::array<Integer, 3> max_block_shape = {1024, 1024, 64};
constexpr std::array<Integer, 3> max_grid_shape = {0x7fffffff, 65535, 65535};
constexpr std::uint32_t max_block_threads = 1024;
constexpr std::uint32_t max_cluster_blocks = 16;
/// A launch keeps to these, so that code can number threads and elements in 64 bits with room to spare.
constexpr std::uint64_t max_extent = std::uint64_t{1} << 48;
constexpr std::uint64_t max_grid_blocks = std::uint64_t{1} << 48;

/// An extent or a stride. Nothing stands for `?`.
using Size = std::optional<Expression>;

struct ArraySpec {
  /// Nothing where the contract leaves it to be inferred.
  std::optional<Access> access;
  std::vector<Size> extents;
  /// In elements. Empty means dense and row-major.
  std::vector<Size> strides;
  /// In bytes. Zero means the element's own.
  std::uint64_t align = 0;
  bool optional = false;
  /// Its first extent stands for any number of leading dimensions.
  bool flattens = false;
};

struct Parameter {
  std::string name;
  /// Of the value, or of an array's elements.
  Type type;
  std::optional<ArraySpec> array;
  Location location;

  /// What the function receives: the value, or a pointer.
  Type passed_type() const;
  /// A value is only read. An array whose access is not known may be treated in any way.
  Access access() const { return array ? array->access.value_or(Access::Mut) : Access::Read; }
  std::uint64_t alignment() const { return array ? std::max(array->align, type.align) : type.align; }
};

/// How one physical parameter is made from the logical arguments.
struct RecipeStep {
  enum class Kind : std::uint8_t {
    /// A whole value, or an array's address.
    Argument,
    /// One scalar of a struct.
    Field,
    Computed,
    /// The address of device memory that the launcher provides: `value` bytes for each block.
    Scratch,
    /// A TensorMap of an array, for copying boxes of its last two axes.
    TensorMap,
    /// A bare CUtensorMap. A launch is refused if the array can have none.
    Descriptor,
    /// A struct that is zeros but for its `members`. The linker makes each of those a parameter, so no module has this.
    Struct,
  };
  Kind kind = Kind::Argument;
  /// The parameter's Name for an Argument, a Field, a TensorMap or a Descriptor.
  Expression value;
  Type type;
  std::uint64_t offset = 0;
  /// Extents on the last axes, and the bytes over which its rows are swizzled.
  std::vector<std::uint64_t> box;
  std::uint64_t swizzle = 0;
  std::vector<RecipeStep> members;
  /// Of a member: the path of its field, as in `shape.dims[0]`, or its offset in decimal.
  std::string field;

  bool is_map() const { return kind == Kind::TensorMap || kind == Kind::Descriptor; }
};
using Recipe = std::vector<RecipeStep>;

struct Collective {
  enum class Scope : std::uint8_t { Warp, Block };
  Scope scope = Scope::Block;
  /// The block's shape. Empty means any.
  std::vector<Expression> block;
  Location location;
};

struct Trust {
  Property property;
  std::string reason;
  Location location;
};

/// A `const`, a name of a `for`, or an `option`.
struct Constant {
  enum class Kind : std::uint8_t { Integer, Boolean, Float, String, Type, None };

  std::string name;
  /// Of an Integer or a Boolean. Of the others, only the location.
  Expression value;
  Kind kind = Kind::Integer;
  /// Of the others.
  std::string text;

  bool is_number() const { return kind == Kind::Integer || kind == Kind::Boolean; }
  /// As it goes into a `from`: evaluated, and without quotes.
  std::string plain_text() const;
};

/// What an index array holds. No launch checks it.
struct Assumption {
  enum class Kind : std::uint8_t { All, Distinct, Ascending };
  Kind kind;
  /// A Name.
  Expression array;
  /// The name of an element, or for All those of two neighbours. Their slots follow the bound names'.
  std::vector<std::string> elements;
  /// For All, what holds. For the others, which elements are meant, and nothing means all.
  std::optional<Expression> condition;
};
constexpr std::array<std::string_view, 3> assumption_names = {"all", "distinct", "ascending"};

enum class FunctionKind : bool { Device, Kernel };

struct Contract {
  FunctionKind kind = FunctionKind::Device;
  std::string name;
  Location location;
  std::vector<Parameter> parameters;
  Type result;
  /// Names in a kernel's extents and strides that are no parameter. Their slots follow the parameters'.
  std::vector<std::string> bound_names;

  std::vector<Constant> constants;
  /// For the producer's compiler.
  std::vector<Constant> options;
  /// The `when` clauses.
  std::vector<Expression> conditions;
  /// Of the bodies that fit a launch, it takes one that has a true `prefer` clause, and else the one of least cost.
  std::vector<Expression> preferences;
  std::optional<Expression> cost;
  std::vector<Assumption> assumptions;
  bool is_cooperative = false;
  std::vector<Expression> cluster;
  std::vector<Expression> block;
  std::vector<Expression> grid;
  std::optional<Expression> shared;
  std::vector<Expression> requirements;
  /// Pairs of Names.
  std::vector<std::array<Expression, 2>> inplace;
  std::optional<Collective> collective;
  std::vector<Trust> trusts;
  /// Nothing means one physical parameter for each logical one.
  std::optional<Recipe> recipe;

  /// The `from` clause, with the constants put in. Empty if the function goes by the contract's name.
  std::string source;
  /// Its place among the contracts of the text that it stands in.
  std::uint32_t variant = 0;
  /// The function that it has been found to describe, while linking.
  std::string symbol;

  bool is_kernel() const { return kind == FunctionKind::Kernel; }
  std::optional<std::size_t> find_parameter(std::string_view wanted) const;
  Expression name_of(std::size_t parameter) const;
  /// Whether a launch reads this integer off an array's shape.
  bool is_derived(std::size_t parameter) const;
  bool allows_inplace(std::size_t first, std::size_t second) const;
  const std::string& function_name() const { return source.empty() ? name : source; }
  const Constant* find_option(std::string_view wanted) const;
  const Trust* find_trust(Property property) const;
  Recipe effective_recipe() const;
};

/// Whether one call can stand for both: the same names, of which the same are arrays, and the same are derived.
bool take_same_arguments(const Contract& first, const Contract& second);

/// A stride as declared, or as density implies it.
Size stride_of(const ArraySpec& array, std::size_t axis);

using Shape = std::array<Integer, 3>;

/// The sizes of a `block` or `grid` clause, padded with ones, if they are all constant.
std::optional<Shape> constant_shape(const std::vector<Expression>& sizes);
/// Without that padding.
std::span<const Integer> significant_sizes(const Shape& shape);
std::string spell_shape(const Shape& shape, std::string_view separator);
constexpr Integer thread_count(const Shape& block) { return block[0] * block[1] * block[2]; }

using StructTable = std::map<std::string, Type, std::less<>>;

/// The most variants that one declaration may have.
constexpr std::size_t max_variants = 4096;

/// Parses text that starts at `origin`. It may use the structs in `structs`, and adds its own. A declaration gives a
/// contract for each of its variants.
std::vector<Contract> parse_contracts(std::string_view text, const Location& origin, StructTable& structs);
std::vector<Contract> parse_contracts(std::string_view text, const Location& origin);

/// Parses the steps of a `recipe` clause for `contract`.
Recipe parse_recipe(std::string_view text, const Contract& contract);
/// Parses an expression in the names of `contract`.
Expression parse_expression(std::string_view text, const Contract& contract);

/// Text that parses back to the same contracts, starting with the structs that they use.
std::string print_contracts(std::span<const Contract> contracts);
inline std::string to_string(const Contract& contract) { return print_contracts({&contract, 1}); }
std::string to_string(const Parameter& parameter);
std::string to_string(const Recipe& recipe);
/// As it follows `assume`.
std::string to_string(const Assumption& assumption);
/// "T = f16, BLOCK = 1024", or nothing: what tells a variant from its siblings.
std::string describe_variant(const Contract& contract);

} // namespace ferrule
