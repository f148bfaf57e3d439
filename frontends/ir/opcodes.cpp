#include "frontends/ir/opcodes.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <span>
#include <unordered_map>

namespace ferrule {
namespace {

using enum Operation;
using enum Role;
using Group = Footprint::Group;

constexpr Footprint registers_only{};
constexpr Footprint loads{spaces::named};
constexpr Footprint stores{spaces::none, spaces::named};
constexpr Footprint updates{spaces::named, spaces::named};
constexpr Footprint signals{spaces::named, spaces::named, Group::Unknown};
constexpr Footprint waits{.group = Group::Unknown};
constexpr Footprint reads_texture{spaces::global};
constexpr Footprint writes_surface{spaces::global, spaces::global};
constexpr Footprint warp_loads{spaces::named, spaces::none, Group::Warp};
constexpr Footprint warp_stores{spaces::none, spaces::named, Group::Warp};
constexpr Footprint in_warpgroup{.group = Group::Warpgroup};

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
    {"cp.async.bulk", BulkCopy, {Write, Read, Source, Update}, signals},
    {"cp.reduce.async.bulk", BulkCopy, {Update, Read, Source, Update}, signals},
    {"cp.async.bulk.tensor", TensorCopy, {Write, Read, Update}, signals},
    {"cp.reduce.async.bulk.tensor", TensorCopy, {Update, Read}, signals},
    {"cp.async.bulk.commit_group", Fence, {}},
    {"cp.async.bulk.wait_group", Fence, {}},
    {"membar", Fence, {}},
    {"fence", Fence, {}},
    {"alloca", Unmodelled},
    {"stacksave", Unmodelled},
    {"stackrestore", Unmodelled, {}},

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
    {"wmma.load", Matrix, {Result, Read}},
    {"wmma.store", Matrix, {Write}},
    {"wmma.mma", Matrix},
    {"bar.warp.sync", WarpBarrier, {}},

    // Warpgroups
    {"wgmma.mma_async", WarpgroupMatrix, {Result}, Footprint{spaces::shared, spaces::none, Group::Warpgroup}},
    {"wgmma.fence", WarpgroupFence, {}, in_warpgroup},
    {"wgmma.commit_group", WarpgroupFence, {}, in_warpgroup},
    {"wgmma.wait_group", WarpgroupFence, {}, in_warpgroup},

    // Blocks
    {"bar", Barrier, {}},
    {"barrier", Barrier, {}},
    {"bar.red", Barrier},
    {"bar.cta.red", Barrier},
    {"barrier.red", Barrier},
    {"barrier.cta.red", Barrier},
    {"mbarrier.init", Mbarrier, {Write}, signals},
    {"mbarrier.inval", Mbarrier, {Write}, signals},
    {"mbarrier.arrive", Mbarrier, {Result, Update}, signals},
    {"mbarrier.expect_tx", Mbarrier, {Update}, signals},
    {"mbarrier.test_wait", Mbarrier, {Result, Read}, signals},
    {"mbarrier.try_wait", Mbarrier, {Result, Read}, signals},
    {"cp.async.mbarrier.arrive", Mbarrier, {Update}, signals},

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

    // Without a model, but with a known footprint
    {"mbarrier", Unmodelled, {Result}, signals},
    {"st.async", Unmodelled, {}, signals},
    {"red.async", Unmodelled, {}, signals},
    {"tensormap", Unmodelled, {}, signals},
    {"tcgen05.alloc", Unmodelled, {}, signals},
    {"tcgen05.commit", Unmodelled, {}, signals},
    {"tcgen05", Unmodelled, {Result}, Footprint{spaces::shared, spaces::shared, Group::Unknown}},
    {"applypriority", Unmodelled, {}, registers_only},
    {"cp.async.bulk.prefetch", Unmodelled, {}, loads},
    {"st.bulk", Unmodelled, {}, stores},
    {"discard", Unmodelled, {}, stores},
    {"multimem", Unmodelled, {Result}, updates},
    {"barrier.cluster", Unmodelled, {}, waits},
    {"setmaxnreg", Unmodelled, {}, in_warpgroup},
    {"tex", Unmodelled, {Result}, reads_texture},
    {"tld4", Unmodelled, {Result}, reads_texture},
    {"suld", Unmodelled, {Result}, reads_texture},
    {"sust", Unmodelled, {}, writes_surface},
    {"sured", Unmodelled, {}, writes_surface},
    {"txq", Unmodelled, {Result}, registers_only},
    {"suq", Unmodelled, {Result}, registers_only},
    {"istypep", Unmodelled, {Result}, registers_only},
    {"mapa", Unmodelled, {Result}, registers_only},
    {"getctarank", Unmodelled, {Result}, registers_only},
    {"createpolicy", Unmodelled, {Result}, registers_only},
    {"vadd", Unmodelled, {Result}, registers_only},
    {"vsub", Unmodelled, {Result}, registers_only},
    {"vabsdiff", Unmodelled, {Result}, registers_only},
    {"vmin", Unmodelled, {Result}, registers_only},
    {"vmax", Unmodelled, {Result}, registers_only},
    {"vshl", Unmodelled, {Result}, registers_only},
    {"vshr", Unmodelled, {Result}, registers_only},
    {"vmad", Unmodelled, {Result}, registers_only},
    {"vset", Unmodelled, {Result}, registers_only},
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
    {"wgmma.fence", WarpgroupFence},
    {"wgmma.commit_group", WarpgroupFence},
    {"wgmma.wait_group", WarpgroupFence},
    {"cp.async.commit", Fence},
    {"cp.async.wait", Fence},
    {"cp.async.bulk.commit", Fence},
    {"cp.async.bulk.wait", Fence},

    {"ldmatrix", Unmodelled, {}, warp_loads},
    {"stmatrix", Unmodelled, {}, warp_stores},
    {"mbarrier", Unmodelled, {}, signals},
    {"cp.async", Unmodelled, {}, signals},
    {"cp.async.ca", Unmodelled, {}, updates},
    {"cp.async.cg", Unmodelled, {}, updates},
    {"griddepcontrol", Unmodelled, {}, registers_only},
    {"prefetch", Unmodelled, {}, registers_only},
    {"prefetchu", Unmodelled, {}, registers_only},
    {"barrier.cluster", Unmodelled, {}, waits},
    {"setmaxnreg", Unmodelled, {}, in_warpgroup},
    {"elect.sync", Unmodelled, {}, waits},
    {"ldu", Unmodelled, {}, reads_texture},
    {"tex", Unmodelled, {}, reads_texture},
    {"tld4", Unmodelled, {}, reads_texture},
    {"suld", Unmodelled, {}, reads_texture},
    {"sust", Unmodelled, {}, writes_surface},
});

Spaces spaces_named_in(llvm::StringRef name) {
  Spaces found = spaces::none;
  for (const llvm::StringRef modifier : llvm::split(name, '.')) {
    if (modifier.split("::").first == "shared") found |= spaces::shared;
    if (modifier == "global" || modifier == "const") found |= spaces::global;
    if (modifier == "local" || modifier.starts_with("param")) found |= spaces::local;
  }
  return found != spaces::none ? found : spaces::any;
}

/// For a form that the model does not cover, such as a load from another block's shared memory.
std::optional<Footprint> footprint_by_roles(const OpcodeInfo& row) {
  if (llvm::is_contained({Control, Call, Exit, Trap, Unmodelled}, row.operation)) return std::nullopt;
  const auto has = [&](Role role) {
    return llvm::is_contained(row.roles, role) || llvm::is_contained(row.roles, Update);
  };
  const bool involves_others =
      takes_lane_mask(row.operation) || llvm::is_contained({Matrix, WarpBarrier, Barrier}, row.operation);
  return Footprint{has(Read) ? spaces::named : spaces::none, has(Write) ? spaces::named : spaces::none,
                   involves_others ? Group::Unknown : Group::None};
}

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

std::optional<Footprint> footprint_of(const OpcodeInfo& row, std::string_view name) {
  std::optional<Footprint> footprint = row.footprint ? row.footprint : footprint_by_roles(row);
  if (footprint && footprint->reads == spaces::named) footprint->reads = spaces_named_in(name);
  if (footprint && footprint->writes == spaces::named) footprint->writes = spaces_named_in(name);
  return footprint;
}

const OpcodeInfo* find_intrinsic(std::string_view name) {
  static const Index index(intrinsics);
  return index.find(name);
}

} // namespace ferrule
