#include "frontends/ptx/instructions.hpp"

#include "frontends/ptx/models.hpp"

#include <array>
#include <unordered_map>

namespace ferrule::ptx {
namespace {

using enum Effect;
using namespace models;

#define FERRULE_SPACES "global shared shared::cta local param "
#define FERRULE_COMPARISONS "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz"

// An instruction has a model where LLVM has the same operation, so that it can be optimised and reasoned about. The
// others reach ptxas exactly as they were written. That includes the atomics, whose scope and order LLVM would drop.
constexpr auto table = std::to_array<InstructionInfo>({
    // Arithmetic
    {"add", "d", Pure, add, "rn cc"},
    {"addc", "d", Pure, add, "cc"},
    {"sub", "d", Pure, subtract, "rn cc"},
    {"subc", "d", Pure, subtract, "cc"},
    {"mul", "d", Pure, multiply, "lo hi wide rn"},
    {"mad", "d", Pure, multiply_add, "lo hi wide rn cc"},
    {"madc", "d", Pure, multiply_add, "lo hi cc"},
    {"fma", "d", Pure, multiply_add, "rn"},
    {"div", "d", Pure, divide, "rn"},
    {"rem", "d", Pure, divide},
    {"abs", "d", Pure, absolute},
    {"neg", "d", Pure, negate},
    {"min", "d", Pure, extremum},
    {"max", "d", Pure, extremum},
    {"sqrt", "d", Pure, square_root, "rn"},
    {"rcp", "d", Pure, reciprocal, "rn"},
    {"copysign", "d", Pure, copy_sign},
    {"mul24", "d"},
    {"mad24", "d"},
    {"sad", "d"},
    {"dp4a", "d"},
    {"dp2a", "d"},
    {"rsqrt", "d"},
    {"sin", "d"},
    {"cos", "d"},
    {"lg2", "d"},
    {"ex2", "d"},
    {"tanh", "d"},
    {"testp", "d"},

    // Bits
    {"and", "d", Pure, logic},
    {"or", "d", Pure, logic},
    {"xor", "d", Pure, logic},
    {"not", "d", Pure, logic},
    {"cnot", "d", Pure, logic},
    {"shl", "d", Pure, shift},
    {"shr", "d", Pure, shift},
    {"shf", "d", Pure, funnel_shift, "l r wrap"},
    {"popc", "d", Pure, count_bits},
    {"clz", "d", Pure, count_bits},
    {"brev", "d", Pure, reverse_bits},
    {"bfe", "d", Pure, extract_field},
    {"bfi", "d", Pure, insert_field},
    {"bfind", "d"},
    {"fns", "d"},
    {"bmsk", "d"},
    {"szext", "d"},
    {"lop3", "d"},
    {"prmt", "d"},

    // Two or four lanes in a word
    {"vadd2", "d", Pure, simd, "sat"},
    {"vadd4", "d", Pure, simd, "sat"},
    {"vsub2", "d", Pure, simd, "sat"},
    {"vsub4", "d", Pure, simd, "sat"},
    {"vabsdiff2", "d", Pure, simd, "sat add"},
    {"vabsdiff4", "d", Pure, simd, "sat add"},
    {"vavrg2", "d", Pure, simd},
    {"vavrg4", "d", Pure, simd},
    {"vmin2", "d", Pure, simd},
    {"vmin4", "d", Pure, simd},
    {"vmax2", "d", Pure, simd},
    {"vmax4", "d", Pure, simd},
    {"vset2", "d", Pure, simd, "eq ne lt le gt ge"},
    {"vset4", "d", Pure, simd, "eq ne lt le gt ge"},

    // Comparison, selection, conversion
    {"setp", "d", Pure, compare, FERRULE_COMPARISONS},
    {"set", "d", Pure, compare, FERRULE_COMPARISONS},
    {"selp", "d", Pure, select},
    {"slct", "d", Pure, select_by_sign, "ftz"},
    {"mov", "d", Pure, move, "v2 v4"},
    {"cvt", "d", Pure, convert, "rn rni rzi rmi rpi sat"},
    {"cvta", "d", Pure, convert_address, FERRULE_SPACES "const param::entry to"},
    {"isspacep", "d"},

    // Memory
    {"ld", "dr", Ordered, load, FERRULE_SPACES "const param::entry param::func v2 v4 weak volatile nc"},
    {"ldu", "dr", Ordered, load, "global v2 v4"},
    {"st", "w", Ordered, store, FERRULE_SPACES "param::func v2 v4 weak volatile"},
    {"atom", "da", Ordered},
    {"red", "a", Ordered},
    {"prefetch", "p", Ordered},
    {"prefetchu", "p", Ordered},
    {"createpolicy.fractional", "d"},
    {"cp.async.ca", "wr", Ordered},
    {"cp.async.cg", "wr", Ordered},
    {"cp.async.commit_group", "", Fence},
    {"cp.async.wait_group", "", Fence},
    {"cp.async.wait_all", "", Fence},
    {"membar", "", Fence},
    {"fence", "", Fence},
    {"alloca", "d", Unknown, allocate},
    {"stacksave", "d", Unknown, save_stack},
    {"stackrestore", "", Unknown, restore_stack},
    // These also signal an mbarrier, or touch more than one element.
    {"st.async", "", Unknown},
    {"st.bulk", "", Unknown},
    {"red.async", "", Unknown},

    // Warps
    {"shfl.sync", "d", MaskedWarp},
    {"vote.sync", "d", MaskedWarp},
    {"match", "d", MaskedWarp},
    {"redux.sync", "d", MaskedWarp},
    {"elect.sync", "d", MaskedWarp},
    {"activemask", "d", Ordered},
    {"mma", "d", Warp},
    {"movmatrix", "d", Warp},
    {"ldmatrix", "dr", Warp},
    {"stmatrix", "w", Warp},
    {"bar.warp.sync", "", WarpBarrier},

    // Blocks
    {"bar", "", Barrier},
    {"barrier", "", Barrier},
    {"bar.red", "d", Barrier},
    {"bar.cta.red", "d", Barrier},
    {"barrier.red", "d", Barrier},
    {"barrier.cta.red", "d", Barrier},
    {"barrier.cluster", "", Unknown},

    // Control
    {"bra", "", Control, branch, "uni"},
    {"brx.idx", "", Control, branch_indexed, "idx uni"},
    {"call", "", Control, call, "uni"},
    {"ret", "", Control, leave, "uni"},
    {"exit", "", Control, leave},
    {"trap", "", Control, trap},
    {"brkpt", "", Ordered},
    {"pmevent", "", Ordered},
    {"nanosleep", "", Ordered},
    // No launch of Ferrule's overlaps the one before it, so there is nothing to wait for.
    {"griddepcontrol", "", Ordered},
});

} // namespace

const InstructionInfo& find_instruction(std::string_view opcode) {
  static constexpr InstructionInfo unknown{"", "", Unknown};
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const InstructionInfo*> rows;
    for (const InstructionInfo& row : table) rows[row.name] = &row;
    return rows;
  }();
  for (std::size_t end = opcode.size(); end != std::string_view::npos; end = opcode.rfind('.')) {
    opcode = opcode.substr(0, end);
    if (const auto found = by_name.find(opcode); found != by_name.end()) return *found->second;
  }
  return unknown;
}

} // namespace ferrule::ptx
