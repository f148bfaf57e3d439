// The SIMD video instructions, which work on the two halves or the four bytes of a word. GPUs no longer have them, and
// ptxas takes each word apart. The lanes can stay together instead, if no carry may leave one: clear the top bit of
// each lane, add, and work the top bits out apart. That takes a third of the instructions, and is what nvcc makes of
// __vadd4 and its like, which quantised models use in their inner loops.
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::ptx::models {
namespace {

using llvm::Value;

/// A test's result is a word with the top bit of each lane that passes.
class Lanes {
public:
  Lanes(Site& site, unsigned bits, bool is_signed)
      : ir_(site.ir()), is_for_gpu_(site.frame().machine() == nullptr), bits_(bits), is_signed_(is_signed),
        tops_(ir_.getInt32(bits == 8 ? 0x80808080 : 0x80008000)), rests_(ir_.CreateNot(tops_)) {}

  Value* add(Value* a, Value* b) const {
    return ir_.CreateXor(ir_.CreateAdd(rest(a), rest(b)), top(ir_.CreateXor(a, b)));
  }
  Value* subtract(Value* a, Value* b) const {
    return ir_.CreateXor(borrowless(a, b), top(ir_.CreateXor(a, ir_.CreateNot(b))));
  }
  Value* add_saturating(Value* a, Value* b) const {
    Value* sum = add(a, b);
    if (!is_signed_) return ir_.CreateOr(sum, mask(less(sum, a)));
    return clamp(sum, a, ir_.CreateAnd(ir_.CreateNot(ir_.CreateXor(a, b)), ir_.CreateXor(a, sum)));
  }
  Value* subtract_saturating(Value* a, Value* b) const {
    Value* difference = subtract(a, b);
    if (!is_signed_) return ir_.CreateAnd(difference, ir_.CreateNot(mask(less(a, b))));
    return clamp(difference, a, ir_.CreateAnd(ir_.CreateXor(a, b), ir_.CreateXor(a, difference)));
  }
  Value* extremum(Value* a, Value* b, bool is_least) const {
    if (bits_ == 8) return is_least ? choose(less(a, b), a, b) : choose(less(a, b), b, a);
    // From sm_90 this is one instruction.
    llvm::Type* pair = llvm::FixedVectorType::get(ir_.getInt16Ty(), 2);
    const auto operation = is_signed_ ? (is_least ? llvm::Intrinsic::smin : llvm::Intrinsic::smax)
                                      : (is_least ? llvm::Intrinsic::umin : llvm::Intrinsic::umax);
    return ir_.CreateBitCast(
        ir_.CreateBinaryIntrinsic(operation, ir_.CreateBitCast(a, pair), ir_.CreateBitCast(b, pair)), a->getType());
  }
  Value* distance(Value* a, Value* b) const { return subtract(extremum(a, b, false), extremum(a, b, true)); }
  /// Rounded away from zero.
  Value* average(Value* a, Value* b) const {
    Value* differing = ir_.CreateXor(a, b);
    Value* half = rest(ir_.CreateLShr(differing, 1));
    if (!is_signed_) return ir_.CreateSub(ir_.CreateOr(a, b), half);
    Value* below = negate(ir_.CreateAdd(ir_.CreateAnd(negate(a), negate(b)), half));
    return ir_.CreateAdd(below, ir_.CreateAnd(differing, as_ones(top(ir_.CreateNot(below)))));
  }
  /// Of unsigned lanes.
  Value* total(Value* word) const {
    Value* sum = ir_.getInt32(0);
    for (unsigned at = 0; at < 32; at += bits_)
      sum = ir_.CreateAdd(sum, ir_.CreateZExt(extract_bits(ir_, word, at, bits_), sum->getType()));
    return sum;
  }

  Value* differs(Value* a, Value* b) const {
    Value* bits = ir_.CreateXor(a, b);
    return top(ir_.CreateOr(ir_.CreateAdd(rest(bits), rests_), bits));
  }
  /// Where the top bits differ they decide, and elsewhere the borrow does.
  Value* less(Value* a, Value* b) const {
    Value* differing = ir_.CreateXor(a, b);
    return top(ir_.CreateOr(ir_.CreateAnd(differing, is_signed_ ? a : b),
                            ir_.CreateNot(ir_.CreateOr(differing, borrowless(a, b)))));
  }
  Value* negate(Value* test) const { return ir_.CreateXor(test, tops_); }
  Value* as_ones(Value* test) const { return ir_.CreateLShr(test, bits_ - 1); }

private:
  Value* top(Value* word) const { return ir_.CreateAnd(word, tops_); }
  Value* rest(Value* word) const { return ir_.CreateAnd(word, rests_); }
  /// Each lane borrows from its own top bit, which stays set if the rest of `a` is at least the rest of `b`.
  Value* borrowless(Value* a, Value* b) const { return ir_.CreateSub(ir_.CreateOr(a, tops_), rest(b)); }
  /// Each lane filled with its top bit.
  Value* mask(Value* word) const {
    if (!is_for_gpu_) return ir_.CreateMul(as_ones(top(word)), ir_.getInt32((1 << bits_) - 1));
    return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_prmt,
                               {word, ir_.getInt32(0), ir_.getInt32(bits_ == 8 ? 0xba98 : 0xbb99)});
  }
  Value* choose(Value* test, Value* a, Value* b) const {
    return ir_.CreateXor(b, ir_.CreateAnd(ir_.CreateXor(a, b), mask(test)));
  }
  /// A signed result overflows in the direction of its first operand's sign.
  Value* clamp(Value* result, Value* first, Value* overflows) const {
    return choose(overflows, ir_.CreateXor(mask(first), rests_), result);
  }

  llvm::IRBuilder<>& ir_;
  bool is_for_gpu_;
  unsigned bits_;
  bool is_signed_;
  Value* tops_;
  Value* rests_;
};

Value* compare(Site& site, const Lanes& lanes, Value* a, Value* b) {
  if (site.has("gt") || site.has("le")) std::swap(a, b);
  Value* test = site.has("eq") || site.has("ne") ? lanes.differs(a, b) : lanes.less(a, b);
  return lanes.as_ones(site.has("eq") || site.has("le") || site.has("ge") ? lanes.negate(test) : test);
}

} // namespace

bool simd(Site& site) {
  const std::string_view name = site.name().substr(0, site.name().size() - 1);
  const unsigned bits = site.name().back() == '4' ? 8 : 16;
  // A selector such as %r1.b3210 shuffles the lanes or merges into some of them.
  const auto is_whole = [](const Operand& operand) { return operand.name.find('.') == std::string::npos; };
  const bool is_signed = site.type().is_signed();
  if (site.operand_count() != 4 || !llvm::all_of(site.instruction().operands, is_whole) ||
      site.modifiers().size() != (name == "vset" || site.has("sat") || site.has("add") ? 1 : 0) ||
      llvm::any_of(site.types(), [&](DataType type) { return type.is_signed() != is_signed || type.bits != 32; }))
    return false;
  // This is the one that GPUs still have.
  if (site.name() == "vabsdiff4" && !is_signed && site.frame().machine() == nullptr) return false;

  const Lanes lanes(site, bits, is_signed);
  Value* a = site.read(1);
  Value* b = site.read(2);
  if (name == "vset") return site.write(0, compare(site, lanes, a, b));
  if (name == "vadd") return site.write(0, site.has("sat") ? lanes.add_saturating(a, b) : lanes.add(a, b));
  if (name == "vsub") return site.write(0, site.has("sat") ? lanes.subtract_saturating(a, b) : lanes.subtract(a, b));
  if (name == "vavrg") return site.write(0, lanes.average(a, b));
  if (name != "vabsdiff") return site.write(0, lanes.extremum(a, b, name == "vmin"));
  Value* distance = lanes.distance(a, b);
  if (is_signed && site.has("sat"))
    distance =
        Lanes(site, bits, false).extremum(distance, site.ir().getInt32(bits == 8 ? 0x7f7f7f7f : 0x7fff7fff), true);
  return site.write(0, site.has("add") ? site.ir().CreateAdd(lanes.total(distance), site.read(3)) : distance);
}

} // namespace ferrule::ptx::models
