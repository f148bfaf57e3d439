#include "linker/checks/obligations.hpp"

#include "frontends/ir/analyses.hpp"

#include <gtest/gtest.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Support/SourceMgr.h>

namespace ferrule {
namespace {

constexpr const char* code = R"(
define void @f() {
  %from = alloca i64
  %to = alloca i64
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 8, i1 false)
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  ret void
})";

class Obligations : public testing::Test {
protected:
  llvm::LLVMContext context;
  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> module = llvm::parseAssemblyString(code, error, context);
  llvm::PassBuilder builder;
  Analyses analyses{builder};
  Interfaces interfaces;
  Interface interface;
  CheckedFunction function{interfaces, interface, *module->getFunction("f"), CheckedFunction::Form::Modular,
                           analyses.functions};
  std::vector<Obligation> of_bounds = obligations_of(function, Property::Bounds);

  Findings discharging(llvm::ArrayRef<Obligation> obligations) {
    Findings findings;
    for (const Obligation& obligation : obligations) findings.discharge(obligation);
    return findings;
  }
  Outcome bounds(const Findings& findings) { return Outcome::conclude(function, Property::Bounds, findings); }
};

TEST_F(Obligations, ACheckThatSaysNothingProvesNothing) {
  for (const Property property : {Property::Access, Property::Barriers, Property::Bounds, Property::Races})
    EXPECT_FALSE(Outcome::conclude(function, property, {}).holds()) << to_string(property);
}

TEST_F(Obligations, EachAccessOfAnInstructionMustBeDischarged) {
  ASSERT_EQ(of_bounds.size(), 2);
  EXPECT_EQ(bounds(discharging(of_bounds)).worst(), nullptr);
  for (const Obligation& only : of_bounds) {
    const Outcome outcome = bounds(discharging(only));
    ASSERT_FALSE(outcome.holds());
    EXPECT_EQ(outcome.worst()->reason, "no check has covered an access");
  }
}

TEST_F(Obligations, OneFailureOutweighsAnyNumberOfProofs) {
  Findings findings = discharging(of_bounds);
  findings.leave_open(of_bounds[0]);
  findings.discharge(of_bounds[0]);
  EXPECT_FALSE(bounds(findings).holds());
}

TEST_F(Obligations, AGuardElsewhereDoesNotCoverAnOpenAccess) {
  Findings findings = discharging(of_bounds[0]);
  findings.add(Finding::guarded("an index is checked", {}));
  EXPECT_FALSE(bounds(findings).holds());
}

TEST_F(Obligations, AnOutcomeSurvivesTheCacheWithBytesThatAreNoText) {
  Findings findings = discharging(of_bounds[1]);
  findings.add(Finding::violation("headline", {{{"caf\xe9.cu", 3, 4}, "the store"}}));
  const std::optional<Outcome> stored = Outcome::from_json(bounds(findings).to_json());
  ASSERT_TRUE(stored);
  EXPECT_EQ(stored->worst()->notes, findings.all().front().notes);
  const Findings proved = stored->discharged_in(function, Property::Bounds);
  EXPECT_FALSE(proved.is_discharged(of_bounds[0]));
  EXPECT_TRUE(proved.is_discharged(of_bounds[1]));
}

} // namespace
} // namespace ferrule
