// Many kernels take their arrays inside a struct. A recipe can fill one, and here each member becomes a parameter of
// its own. The kernel builds the struct itself, so all later passes see ordinary arrays:
//
//   recipe {data: x, size: n}           recipe x, n
//   kernel(Span s)                 ->   kernel(float* data, int size) { Span s = {}; s.data = data; s.size = size; ...
#include "abi/support/text.hpp"
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/types.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Operator.h>

namespace ferrule {
namespace {

using llvm::Value;

struct Member {
  const RecipeStep* step;
  /// As the code has it, or as the step does where that states only the struct's size.
  Field field;
  Value* value = nullptr;
};

Field find_field(const RecipeStep& step, const Signature::Entry& whole) {
  const std::vector<Field> fields = whole.type.is(Type::Kind::Bytes) ? std::vector<Field>() : leaves(whole.type);
  std::uint64_t offset = 0;
  const bool is_offset = !llvm::StringRef(step.field).getAsInteger(10, offset);
  for (const Field& field : fields)
    if (is_offset ? field.offset == offset && !field.type.is_aggregate() : field.name == step.field) return field;
  const bool is_untyped = fields.empty() || llvm::any_of(fields, [&](const Field& field) {
                            return field.type.is_aggregate() && offset - field.offset < field.type.size;
                          });
  if (is_offset && is_untyped && offset % step.type.align == 0 && offset < whole.type.size &&
      step.type.size <= whole.type.size - offset)
    return {step.field, step.type, offset};
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const Field& field : fields) names.push_back(field.name);
  throw Error(
      step.value.location,
      is_offset ? concat(quote(to_string(whole.type)), " has no room for ", to_string(step.type), " at offset ", offset)
      : fields.empty()
          ? concat("this input does not name the fields of its structs; give the offset of ", quote(step.field))
          : concat(quote(to_string(whole.type)), " has no field ", quote(step.field),
                   spelling_hint(step.field, names)));
}

std::vector<Member> place_members(const RecipeStep& step, const Signature::Entry& whole,
                                  const llvm::Argument& argument) {
  if (!argument.hasByValAttr())
    throw Error(step.value.location,
                concat("the recipe fills a struct, but the kernel takes ", to_string(whole.type), " there"));
  std::vector<Member> members;
  for (const RecipeStep& member : step.members) {
    const Field field = find_field(member, whole);
    for (const Member& other : members)
      if (field.offset < other.field.offset + other.field.type.size &&
          other.field.offset < field.offset + field.type.size)
        throw Error(member.value.location, concat(quote(member.field), " overlaps ", quote(other.step->field)));
    members.push_back({&member, field});
  }
  return members;
}

/// What a load finds at that offset. Null if it takes part of a member, or parts of two.
Value* read_member(llvm::IRBuilder<>& ir, llvm::ArrayRef<Member> members, llvm::Type* type, std::uint64_t offset) {
  const llvm::DataLayout& layout = ir.GetInsertBlock()->getDataLayout();
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type)) {
    Value* lanes = llvm::Constant::getNullValue(type);
    for (unsigned lane = 0; lane < vector->getNumElements() && lanes != nullptr; ++lane) {
      Value* part = read_member(ir, members, vector->getElementType(),
                                offset + lane * layout.getTypeStoreSize(vector->getElementType()));
      lanes = part != nullptr ? ir.CreateInsertElement(lanes, part, lane) : nullptr;
    }
    return lanes;
  }
  for (const Member& member : members) {
    if (offset >= member.field.offset + member.field.type.size ||
        member.field.offset >= offset + layout.getTypeStoreSize(type))
      continue;
    const bool is_whole = offset == member.field.offset &&
                          llvm::CastInst::isBitOrNoopPointerCastable(member.value->getType(), type, layout);
    return is_whole ? ir.CreateBitOrPointerCast(member.value, type) : nullptr;
  }
  return llvm::Constant::getNullValue(type);
}

/// Returns false if the struct is used in any other way, and so may change.
bool find_loads(Value& address, std::vector<llvm::LoadInst*>& loads) {
  return llvm::all_of(address.users(), [&](llvm::User* user) {
    auto* load = llvm::dyn_cast<llvm::LoadInst>(user);
    if (load != nullptr) loads.push_back(load);
    return load != nullptr ||
           (llvm::isa<llvm::GetElementPtrInst, llvm::AddrSpaceCastInst>(user) && find_loads(*user, loads));
  });
}

/// Where it can, it also gives each load its member at once. PTX has addresses as integers, which can then be followed.
void build_struct(llvm::Function& kernel, llvm::Argument& old, llvm::ArrayRef<Member> members) {
  const llvm::DataLayout& layout = kernel.getDataLayout();
  const std::uint64_t size = layout.getTypeAllocSize(old.getParamByValType());
  std::vector<llvm::LoadInst*> loads;
  if (!find_loads(old, loads)) loads.clear();
  for (llvm::LoadInst* load : loads) {
    llvm::APInt offset(layout.getIndexTypeSizeInBits(load->getPointerOperandType()), 0);
    llvm::IRBuilder<> ir(load);
    if (load->getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true) != &old ||
        offset.uge(size) || layout.getTypeStoreSize(load->getType()) > size - offset.getZExtValue())
      continue;
    if (Value* value = read_member(ir, members, load->getType(), offset.getZExtValue())) {
      load->replaceAllUsesWith(value);
      load->eraseFromParent();
    }
  }
  llvm::IRBuilder<> ir(&*kernel.getEntryBlock().getFirstInsertionPt());
  llvm::AllocaInst* copy = ir.CreateAlloca(old.getParamByValType());
  copy->setAlignment(std::max(copy->getAlign(), old.getParamAlign().valueOrOne()));
  loads.clear();
  if (!find_loads(old, loads) || !loads.empty()) {
    ir.CreateMemSet(copy, ir.getInt8(0), size, copy->getAlign());
    for (const Member& member : members) {
      Value* value =
          member.value->getType()->isIntegerTy(1) ? ir.CreateZExt(member.value, ir.getInt8Ty()) : member.value;
      ir.CreateAlignedStore(value, ir.CreatePtrAdd(copy, ir.getInt64(member.field.offset)),
                            llvm::commonAlignment(copy->getAlign(), member.field.offset));
    }
  }
  old.replaceAllUsesWith(copy);
}

void open_structs(Program& program, LinkedFunction& function, Recipe& recipe) {
  View& view = function.views.front();
  llvm::Function& old = *view.ir;
  Signature& signature = view.unit->symbols.at(function.symbol).signature;
  if (view.unit->machine_code || function.is_safe() || !view.has_body || !old.use_empty())
    throw Error(
        function.contract.location,
        "a recipe can fill a struct only for a kernel of foreign source code, bitcode or PTX that nothing else names");
  if (recipe.size() != old.arg_size())
    throw Error(function.contract.location,
                concat(quote(function.contract.name), " has ", plural(recipe.size(), "parameter"),
                       " in its recipe, but ", old.arg_size(), " in ", view.unit->path));

  Recipe steps;
  std::vector<Signature::Entry> entries;
  std::vector<llvm::Type*> types;
  std::vector<llvm::AttributeSet> attributes;
  std::map<unsigned, std::vector<Member>> structs;
  for (const auto& [step, entry, argument] : llvm::zip(recipe, signature.parameters, old.args())) {
    if (step.kind != RecipeStep::Kind::Struct) {
      steps.push_back(step), entries.push_back(entry), types.push_back(argument.getType()),
          attributes.push_back(argument.getAttributes());
      continue;
    }
    for (const Member& member : structs[argument.getArgNo()] = place_members(step, entry, argument)) {
      steps.emplace_back(*member.step).field.clear();
      entries.push_back({concat(entry.name, '.', member.field.name), member.field.type});
      types.push_back(llvm_type(member.field.type, old.getContext()));
      attributes.emplace_back();
    }
  }

  llvm::Function& kernel = *llvm::Function::Create(llvm::FunctionType::get(old.getReturnType(), types, false),
                                                   old.getLinkage(), "", old.getParent());
  kernel.takeName(&old);
  kernel.setCallingConv(old.getCallingConv());
  kernel.setAttributes(llvm::AttributeList::get(old.getContext(), old.getAttributes().getFnAttrs(), {}, attributes));
  kernel.removeFnAttr(llvm::Attribute::Memory);
  kernel.splice(kernel.end(), &old);
  kernel.setSubprogram(old.getSubprogram());
  old.setSubprogram(nullptr);
  llvm::Argument* next = kernel.arg_begin();
  for (llvm::Argument& argument : old.args()) {
    const auto members = structs.find(argument.getArgNo());
    if (members == structs.end()) {
      argument.replaceAllUsesWith(next++);
      continue;
    }
    for (Member& member : members->second) member.value = next++;
    build_struct(kernel, argument, members->second);
  }
  old.eraseFromParent();
  recover_pointers(kernel);

  program.definitions[function.symbol] = view.ir = &kernel;
  view.unit->ptx.reset();
  signature.parameters = std::move(entries);
  recipe = std::move(steps);
}

} // namespace

void open_struct_parameters(Program& program) {
  for (auto& [symbol, function] : program.functions)
    if (std::optional<Recipe>& recipe = function.contract.recipe;
        recipe && llvm::count(llvm::map_range(*recipe, std::mem_fn(&RecipeStep::kind)), RecipeStep::Kind::Struct) != 0)
      program.diagnostics.attempt([&, &kernel = function] { open_structs(program, kernel, *recipe); });
}

} // namespace ferrule
