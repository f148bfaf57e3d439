#include "frontends/ir/opcodes.hpp"

#include <span>
#include <unordered_map>

namespace ferrule {
namespace {

using enum Operation;
using enum Role;

constexpr auto opcodes = std::to_array<OpcodeInfo>({
    // Arithmetic
    {"add"},
    {"addc"},
    {"sub"},
    {"subc"},
    {"mul"},
    {"mad"},
    {"madc"},
    {"fma"},
    {"div"},
    {"rem"},
    {"abs"},
    {"neg"},
    {"min"},
    {"max"},
    {"sqrt"},
    {"rcp"},
    {"copysign"},
    {"mul24"},
    {"mad24"},
    {"sad"},
    {"dp4a"},
    {"dp2a"},
    {"rsqrt"},
    {"sin"},
    {"cos"},
    {"lg2"},
    {"ex2"},
    {"tanh"},
    {"testp"},

    // Bits
    {"and"},
    {"or"},
    {"xor"},
    {"not"},
    {"cnot"},
    {"shl"},
    {"shr"},
    {"shf"},
    {"popc"},
    {"clz"},
    {"brev"},
    {"bfe"},
    {"bfi"},
    {"bfind"},
    {"fns"},
    {"bmsk"},
    {"szext"},
    {"lop3"},
    {"prmt"},

    // Two or four lanes in a word
    {"vadd2"},
    {"vadd4"},
    {"vsub2"},
    {"vsub4"},
    {"vabsdiff2"},
    {"vabsdiff4"},
    {"vavrg2"},
    {"vavrg4"},
    {"vmin2"},
    {"vmin4"},
    {"vmax2"},
    {"vmax4"},
    {"vset2"},
    {"vset4"},

    // Comparison, selection, conversion
    {"setp"},
    {"set"},
    {"selp"},
    {"slct"},
    {"mov"},
    {"cvt"},
    {"cvta"},
    {"isspacep"},

    // Memory
    {"ld", Load, {Result, Read}},
    {"ldu", Load, {Result, Read}},
    {"st", Store, {Write}},
    {"atom", Atomic, {Result, Update}},
    {"red", Atomic, {Update}},
    {"prefetch", SideEffect, {Prefetch}},
    {"prefetchu", SideEffect, {Prefetch}},
    {"createpolicy.fractional"},
    {"cp.async.ca", AsyncCopy, {Write, Read}},
    {"cp.async.cg", AsyncCopy, {Write, Read}},
    {"cp.async.commit_group", Fence, {}},
    {"cp.async.wait_group", Fence, {}},
    {"cp.async.wait_all", Fence, {}},
    {"membar", Fence, {}},
    {"fence", Fence, {}},
    {"alloca", Unmodelled},
    {"stacksave", Unmodelled},
    {"stackrestore", Unmodelled, {}},
    // These also signal an mbarrier, or touch more than one element.
    {"st.async", Unmodelled, {}},
    {"st.bulk", Unmodelled, {}},
    {"red.async", Unmodelled, {}},

    // Warps
    {"shfl.sync", Shuffle},
    {"vote.sync", WarpReduction},
    {"match", WarpExchange},
    {"redux.sync", WarpReduction},
    {"elect.sync", WarpExchange},
    {"activemask", SideEffect},
    {"mma", Matrix},
    {"movmatrix", Matrix},
    {"ldmatrix", Matrix, {Result, Read}},
    {"stmatrix", Matrix, {Write}},
    {"bar.warp.sync", WarpBarrier, {}},

    // Blocks
    {"bar", Barrier, {}},
    {"barrier", Barrier, {}},
    {"bar.red", Barrier},
    {"bar.cta.red", Barrier},
    {"barrier.red", Barrier},
    {"barrier.cta.red", Barrier},
    {"barrier.cluster", Unmodelled, {}},

    // Control
    {"bra", Control, {}},
    {"brx.idx", Control, {}},
    {"call", Control, {}},
    {"ret", Control, {}},
    {"exit", Exit, {}},
    {"trap", Trap, {}},
    {"brkpt", SideEffect, {}},
    {"pmevent", SideEffect, {}},
    {"nanosleep", SideEffect, {}},
    // No launch of Ferrule's overlaps the one before it, so there is nothing to wait for.
    {"griddepcontrol", SideEffect, {}},
});

// An intrinsic that is not here computes, if LLVM says that it touches no memory and needs no other thread.
constexpr auto intrinsics = std::to_array<OpcodeInfo>({
    {"read.ptx.sreg", ReadRegister},
    {"activemask", SideEffect},
    {"nanosleep", SideEffect},
    {"exit", Exit},
    {"membar", Fence},
    {"fence", Fence},
    {"atomic", Atomic},
    {"shfl.sync", Shuffle},
    {"vote.all.sync", WarpReduction},
    {"vote.any.sync", WarpReduction},
    {"vote.uni.sync", WarpReduction},
    {"vote.ballot.sync", WarpReduction},
    {"redux.sync", WarpReduction},
    {"match", WarpExchange},
    {"mma", Matrix},
    {"wmma", Matrix},
    {"bar.warp.sync", WarpBarrier},
    {"barrier.cta", Barrier},
});

class Index {
public:
  explicit Index(std::span<const OpcodeInfo> table) {
    for (const OpcodeInfo& row : table) rows_[row.name] = &row;
  }

  const OpcodeInfo* find(std::string_view name) const {
    for (std::size_t end = name.size(); end != std::string_view::npos; end = name.rfind('.')) {
      name = name.substr(0, end);
      if (const auto found = rows_.find(name); found != rows_.end()) return found->second;
    }
    return nullptr;
  }

private:
  std::unordered_map<std::string_view, const OpcodeInfo*> rows_;
};

} // namespace

const OpcodeInfo& find_opcode(std::string_view opcode) {
  static constexpr OpcodeInfo unknown{"", Unmodelled, {}};
  static const Index index(opcodes);
  const OpcodeInfo* row = index.find(opcode);
  return row != nullptr ? *row : unknown;
}

const OpcodeInfo* find_intrinsic(std::string_view name) {
  static const Index index(intrinsics);
  return index.find(name);
}

} // namespace ferrule
