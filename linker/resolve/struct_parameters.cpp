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
#include <llvm/IR/PatternMatch.h>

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
  const auto found = llvm::to_vector(llvm::make_filter_range(fields, [&](const Field& field) {
    return is_offset ? field.offset == offset && !field.type.is_aggregate() : field.name == step.field;
  }));
  if (found.size() == 1) return found.front();
  if (found.size() > 1)
    throw Error(step.value.location,
                concat(quote(to_string(whole.type)), " and its bases have several fields called ", quote(step.field),
                       "; give the offset of the one that is meant: ",
                       join(found, " or ", [](const Field& field) { return std::to_string(field.offset); })));
  const bool is_untyped = fields.empty() || llvm::any_of(fields, [&](const Field& field) {
                            return field.type.is_aggregate() && offset - field.offset < field.type.size;
                          });
  if (is_offset && is_untyped && offset < whole.type.size && step.type.size <= whole.type.size - offset) {
    if (offset % step.type.align == 0) return {step.field, step.type, offset};
    throw Error(step.value.location, concat("offset ", offset, " is not aligned for ", to_string(step.type)));
  }
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const Field& field : fields) names.push_back(field.name);
  throw Error(
      step.value.location,
      is_offset ? concat(quote(to_string(whole.type)), " has no room for ", to_string(step.type), " at offset ", offset)
      : fields.empty()
          ? concat("the fields of this struct are not known by name; give the offset of ", quote(step.field))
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

/// What a load finds, if it is at a constant offset in the struct. Otherwise null.
Value* read_at(llvm::IRBuilder<>& ir, const llvm::Argument& whole, llvm::ArrayRef<Member> members, llvm::Type* type,
               const llvm::APInt& offset) {
  const llvm::DataLayout& layout = ir.GetInsertBlock()->getDataLayout();
  const std::uint64_t size = layout.getTypeAllocSize(whole.getParamByValType());
  if (offset.uge(size) || layout.getTypeStoreSize(type) > size - offset.getZExtValue()) return nullptr;
  return read_member(ir, members, type, offset.getZExtValue());
}

/// For `p.inputs[i]`: a choice among that array's elements, which the checks can follow. Null for any other load.
Value* read_element(llvm::IRBuilder<>& ir, const llvm::Argument& whole, llvm::ArrayRef<Member> members,
                    llvm::LoadInst& load) {
  const llvm::DataLayout& layout = load.getDataLayout();
  llvm::APInt offset(layout.getIndexTypeSizeInBits(load.getPointerOperandType()), 0);
  auto* element = llvm::dyn_cast<llvm::GetElementPtrInst>(
      load.getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true));
  const auto* array = element != nullptr ? llvm::dyn_cast<llvm::ArrayType>(element->getSourceElementType()) : nullptr;
  if (array == nullptr || array->getNumElements() == 0 || element->getNumIndices() != 2 ||
      !llvm::PatternMatch::match(element->getOperand(1), llvm::PatternMatch::m_Zero()) ||
      !element->getOperand(2)->getType()->isIntegerTy(64) ||
      element->getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true) != &whole)
    return nullptr;
  std::vector<Value*> values;
  for (; values.size() < array->getNumElements(); offset += layout.getTypeAllocSize(array->getElementType()))
    if (values.emplace_back(read_at(ir, whole, members, load.getType(), offset)) == nullptr) return nullptr;
  Value* choice = values.back();
  for (const auto& [index, value] : llvm::enumerate(values))
    if (value != values.back())
      choice = ir.CreateSelect(ir.CreateICmpEQ(element->getOperand(2), ir.getInt64(index)), value, choice);
  return choice;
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
    const bool is_fixed = load->getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true) == &old;
    Value* value =
        is_fixed ? read_at(ir, old, members, load->getType(), offset) : read_element(ir, old, members, *load);
    if (value == nullptr) continue;
    load->replaceAllUsesWith(value);
    // The load of an element stays, so that its index is checked.
    if (is_fixed) load->eraseFromParent();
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
  // A pointer that the recipe leaves out is now a constant. A use of it must fault, and not vanish as undefined.
  for (llvm::Function& function : *kernel.getParent())
    if (!function.isDeclaration()) function.addFnAttr(llvm::Attribute::NullPointerIsValid);

  program.definitions[function.symbol] = view.ir = &kernel;
  view.unit->ptx.reset();
  signature.parameters = std::move(entries);
  recipe = std::move(steps);
}

} // namespace

bool fills_struct(const Contract& contract) {
  return contract.recipe && llvm::is_contained(llvm::map_range(*contract.recipe, std::mem_fn(&RecipeStep::kind)),
                                               RecipeStep::Kind::Struct);
}

void open_struct_parameters(Program& program) {
  for (auto& [symbol, function] : program.functions)
    if (std::optional<Recipe>& recipe = function.contract.recipe; recipe && fills_struct(function.contract))
      program.diagnostics.attempt([&, &kernel = function] { open_structs(program, kernel, *recipe); });
}

} // namespace ferrule
