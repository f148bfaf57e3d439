// An instruction has a model where LLVM has the same operation, so that it can be optimised and reasoned about. The
// others reach ptxas exactly as they were written. That includes the atomics, whose scope and order LLVM would drop.
#include "frontends/ptx/models.hpp"

#include "frontends/ptx/site.hpp"

#include <array>

namespace ferrule::ptx {
namespace {

using namespace models;

struct Model {
  /// Of a row in the table of opcodes.
  std::string_view name;
  /// Returns false, before it writes any operand, for a form that it does not cover.
  bool (*emit)(Site&);
  /// Those that it understands, besides types. With any other, the instruction stays assembly.
  std::string_view modifiers;
};

#define FERRULE_SPACES "global shared shared::cta local param "
#define FERRULE_COMPARISONS "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz"

constexpr auto table = std::to_array<Model>({
    {"add", add, "rn cc"},
    {"addc", add, "cc"},
    {"sub", subtract, "rn cc"},
    {"subc", subtract, "cc"},
    {"mul", multiply, "lo hi wide rn"},
    {"mad", multiply_add, "lo hi wide rn cc"},
    {"madc", multiply_add, "lo hi cc"},
    {"fma", multiply_add, "rn"},
    {"div", divide, "rn"},
    {"rem", divide},
    {"abs", absolute},
    {"neg", negate},
    {"min", extremum},
    {"max", extremum},
    {"sqrt", square_root, "rn"},
    {"rcp", reciprocal, "rn"},
    {"copysign", copy_sign},
    {"and", logic},
    {"or", logic},
    {"xor", logic},
    {"not", logic},
    {"cnot", logic},
    {"shl", shift},
    {"shr", shift},
    {"shf", funnel_shift, "l r wrap"},
    {"popc", count_bits},
    {"clz", count_bits},
    {"brev", reverse_bits},
    {"bfe", extract_field},
    {"bfi", insert_field},
    {"vadd2", simd, "sat"},
    {"vadd4", simd, "sat"},
    {"vsub2", simd, "sat"},
    {"vsub4", simd, "sat"},
    {"vabsdiff2", simd, "sat add"},
    {"vabsdiff4", simd, "sat add"},
    {"vavrg2", simd},
    {"vavrg4", simd},
    {"vmin2", simd},
    {"vmin4", simd},
    {"vmax2", simd},
    {"vmax4", simd},
    {"vset2", simd, "eq ne lt le gt ge"},
    {"vset4", simd, "eq ne lt le gt ge"},
    {"setp", compare, FERRULE_COMPARISONS},
    {"set", compare, FERRULE_COMPARISONS},
    {"selp", select},
    {"slct", select_by_sign, "ftz"},
    {"mov", move, "v2 v4"},
    {"cvt", convert, "rn rni rzi rmi rpi sat"},
    {"cvta", convert_address, FERRULE_SPACES "const param::entry to"},
    {"ld", load, FERRULE_SPACES "const param::entry param::func v2 v4 weak volatile nc"},
    {"ldu", load, "global v2 v4"},
    {"st", store, FERRULE_SPACES "param::func v2 v4 weak volatile"},
    {"alloca", allocate},
    {"stacksave", save_stack},
    {"stackrestore", restore_stack},
    {"bra", branch, "uni"},
    {"brx.idx", branch_indexed, "idx uni"},
    {"call", call, "uni"},
    {"ret", leave, "uni"},
    {"exit", leave},
    {"trap", trap},
});

} // namespace

bool emit_model(Site& site) {
  const auto* model = std::ranges::find(table, site.info().name, &Model::name);
  return model != table.end() && site.has_only(model->modifiers) && model->emit(site);
}

} // namespace ferrule::ptx
