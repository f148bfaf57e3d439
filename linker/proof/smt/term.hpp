// Exact integers and formulas about them. An integer is a polynomial over atoms, in one normal form, so two terms that
// are the same polynomial are the same node. Each knows a range and some bits, which hold on every path.
#pragma once

#include "abi/expression.hpp"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/Support/KnownBits.h>

#include <deque>

namespace ferrule::proof {

/// Ends a proof that has met one of its limits, or something that it does not model.
struct Undecided {
  std::string reason;
  Location location;
};

constexpr Integer power_of_two(unsigned exponent) { return Integer{1} << exponent; }
constexpr Integer floor_divide(Integer a, Integer b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
Integer greatest_common_divisor(Integer a, Integer b);

struct Range {
  static constexpr Integer endless = power_of_two(120);
  Integer low = -endless;
  Integer high = endless;

  static Range of_bits(unsigned width, bool is_signed) {
    const Integer low = is_signed ? -power_of_two(width - 1) : 0;
    return {low, low + power_of_two(width) - 1};
  }
  Range operator+(const Range& other) const;
  Range operator*(const Range& other) const;
  Range divided_by(Integer divisor) const;
  bool lies_in(const Range& other) const { return low >= other.low && high <= other.high; }
};

/// What a value may depend on.
using Sources = std::uint16_t;
namespace on {
constexpr Sources size = 1 << 0;
/// A parameter about which the contract says nothing.
constexpr Sources free_value = 1 << 1;
constexpr Sources address = 1 << 2;
constexpr Sources thread = 1 << 3;
constexpr Sources block = 1 << 4;
constexpr Sources iteration = 1 << 5;
/// Memory that the kernel does not write.
constexpr Sources input = 1 << 6;
/// Memory that it writes. Two threads that load one place together get one value only if there is no race.
constexpr Sources memory = 1 << 7;
/// An atomic or volatile load, through which threads may be waiting for each other.
constexpr Sources atomic = 1 << 8;
/// Something that the code determines, but that is not modelled.
constexpr Sources unmodelled = 1 << 9;
/// What a variable holds before it is written.
constexpr Sources unwritten = 1 << 10;
constexpr Sources anything = (1 << 11) - 1;
} // namespace on

/// A variable, or a function about which nothing is known but its range.
struct Symbol {
  std::string name;
  Range range;
  Sources sources = 0;
  /// False where no two uses of it could have equal arguments without being one node, which saves the solver work.
  bool is_function = true;
};

struct Node;
class Terms;

class Term {
public:
  Term() = default;
  explicit Term(const Node* node) : node_(node) {}

  const Node* operator->() const { return node_; }
  const Node* node() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Term&) const = default;

  std::optional<Integer> constant() const;
  bool is_true() const;
  bool is_false() const;
  bool depends_on(Sources sources) const;

private:
  const Node* node_ = nullptr;
};

struct Node {
  enum class Kind : std::uint8_t {
    /// `number`, plus each operand times its factor. The operands are atoms and Products.
    Sum,
    /// Of atoms.
    Product,

    // Atoms
    Application,
    /// The operand divided by `number`, rounded down.
    Quotient,
    /// The same, where `number` is what a machine's word wraps at. It is zero unless something has overflowed.
    Wrap,
    /// C's division of two terms. Any value if the divisor is not positive.
    Division,
    /// Of two numbers from 0 to `number` - 1.
    BitAnd,
    Choice,

    // Formulas
    NonNegative,
    Zero,
    Not,
    /// With no operands it is true.
    And,
  };

  Kind kind = Kind::Sum;
  Integer number = 0;
  llvm::SmallVector<Term, 2> operands;
  llvm::SmallVector<Integer, 2> factors;
  const Symbol* symbol = nullptr;

  Terms* pool = nullptr;
  unsigned id = 0;
  unsigned hash = 0;
  unsigned depth = 0;
  Sources sources = 0;
  // These grow more exact as the term is arrived at in other ways.
  mutable Range range;
  mutable llvm::KnownBits bits{64};

  bool is_formula() const { return kind >= Kind::NonNegative; }
  bool is_variable() const { return kind == Kind::Application && operands.empty(); }
};

struct Monomial {
  Term term;
  Integer factor;
};

/// A term taken apart.
struct Polynomial {
  Polynomial() = default;
  explicit Polynomial(Term term);

  Integer constant = 0;
  llvm::SmallVector<Monomial, 4> parts;

  /// Of the parts' factors.
  Integer common_factor() const;
};

/// Owns the nodes of one proof.
class Terms {
public:
  Term constant(Integer value) { return intern({.number = value}); }
  Term truth(bool holds);
  Term sum(Polynomial polynomial);
  const Symbol& declare(Symbol symbol) { return symbols_.emplace_back(std::move(symbol)); }
  Term apply(const Symbol& symbol, llvm::ArrayRef<Term> arguments = {});
  /// A new one, or a constant if the range has one value.
  Term variable(std::string name, Range range, Sources sources);

  /// The node must be in normal form.
  Term intern(Node node);

private:
  struct ByStructure : llvm::DenseMapInfo<const Node*> {
    // NOLINTBEGIN(readability-identifier-naming): DenseSet calls them
    static unsigned getHashValue(const Node* node) { return node->hash; }
    static bool isEqual(const Node* a, const Node* b);
    // NOLINTEND(readability-identifier-naming)
  };

  std::deque<Node> nodes_;
  std::deque<Symbol> symbols_;
  llvm::DenseSet<const Node*, ByStructure> known_;
};

/// Records what holds for every value of the term's variables. Returns the term, or the constant that is left.
Term narrow(Term term, Range range);
Term narrow(Term term, const llvm::KnownBits& bits);

Term operator+(Term a, Term b);
Term operator*(Term a, Term b);
Term operator+(Term a, Integer b);
Term operator*(Term a, Integer b);
inline Term operator-(Term a) { return a * -1; }
inline Term operator-(Term a, Term b) { return a + -b; }
inline Term operator-(Term a, Integer b) { return a + -b; }

/// Rounds down. The divisor is positive.
Term quotient(Term a, Integer divisor);
Term remainder(Term a, Integer divisor);
/// How often `a` has wrapped round `modulus`.
Term wraps(Term a, Integer modulus);
/// Rounds to zero.
Term divide(Term a, Term b);
Term choose(Term condition, Term a, Term b);
/// A choice between two constants.
bool is_flag(Term term);
/// A sum of such, as a word is into which a compiler has packed predicates.
bool is_made_of_flags(Term term);

/// The atoms of an atom or a Product.
llvm::SmallVector<Term, 2> atoms_of(Term monomial);
/// The sum of the parts of `a` that `monomial` divides, each divided by it.
Term cofactor(Term a, const Monomial& monomial);

// formula.cpp

Term non_negative(Term a);
Term is_zero(Term a);
inline Term at_most(Term a, Term b) { return non_negative(b - a); }
inline Term less(Term a, Term b) { return non_negative(b - a - 1); }
inline Term equal(Term a, Term b) { return is_zero(a - b); }
Term within(Term a, Range range);

/// Not `!`, which tells whether there is a term at all.
Term operator~(Term formula);
Term operator&(Term a, Term b);
Term operator|(Term a, Term b);
inline Term& operator&=(Term& a, Term b) { return a = a & b; }
inline Term& operator|=(Term& a, Term b) { return a = a | b; }
inline Term implies(Term a, Term b) { return ~a | b; }
Term conjunction(Terms& terms, llvm::ArrayRef<Term> formulas);
/// 1 or 0.
Term as_number(Term formula);

llvm::SmallVector<Term> conjuncts(Term formula);
/// The conjuncts that both have.
Term common_part(Term a, Term b);
/// The conjuncts that `known` does not have.
Term beyond(Term formula, Term known);

// substitution.cpp

/// Replaces nodes, and puts the result in normal form.
class Substitution {
public:
  void set(Term from, Term to);
  Term operator()(Term term);

private:
  llvm::DenseMap<const Node*, Term> results_;
  /// A node that has none of these holds nothing to replace.
  Sources sources_ = 0;
};

/// Visits each node once, operands first, and passes over those that depend on none of `sources`.
void for_each_node(llvm::ArrayRef<Term> roots, Sources sources, llvm::function_ref<void(Term)> visit);

/// Those that without_wraps() takes out.
llvm::SmallVector<Term> wraps_in(Term term);
/// `term` as it is where nothing overflows, and the condition for that.
std::pair<Term, Term> without_wraps(Term term);
/// With none left at any depth, even where they are meant. It serves for guesses only.
Term without_any_wraps(Term term);
/// Whether some node of it is of this kind.
bool has_node(Term term, Node::Kind kind);

inline std::optional<Integer> Term::constant() const {
  return node_->kind == Node::Kind::Sum && node_->operands.empty() ? std::optional(node_->number) : std::nullopt;
}
inline bool Term::is_true() const { return node_->kind == Node::Kind::And && node_->operands.empty(); }
inline bool Term::is_false() const { return node_->kind == Node::Kind::Not && node_->operands[0].is_true(); }
inline bool Term::depends_on(Sources sources) const { return (node_->sources & sources) != 0; }

} // namespace ferrule::proof
