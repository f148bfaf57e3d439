// The verifier of safe code on IR that no AST checker has seen. In a case, «wrong|right» marks where the twins differ.
#include "frontends/ir/analyses.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <gmock/gmock.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/SourceMgr.h>

#include <regex>

namespace ferrule::simt::verifier {
namespace {

/// %view is a writable view, %input a read-only one, and %pair a reference to two floats.
constexpr const char* heading = R"(
  target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
  @table = constant [2 x i32] [i32 1, i32 2]
  @counter = global i32 0
  @format = constant [3 x i8] c"hi\00"
  @word = constant [3 x i8] c"%s\00"
  @number = constant [4 x i8] c"%ld\00"
  define void @make_view() "ferrule.raw" { ret void }
  declare ptr @ferrule.guard(ptr, i1, i64)
  declare ptr @ferrule.masked(ptr)
  declare ptr @ferrule.shared(i64, i64, i64)
  declare ptr @ferrule.phase(ptr, i8)
  declare ptr @malloc(i64)
  declare i32 @vprintf(ptr, ptr)
  declare float @__nv_expf(float)
  define void @k(ptr %view, ptr %input, ptr %pair, i64 %n, i1 %c) {
  entry:
)";

/// What the verifier says of the body. `zero(%a, 8)` is short for a memset.
std::string verify(const std::string& body, bool is_librarys) {
  const std::string text = std::regex_replace(heading + body + "\nret void\n}", std::regex(R"(zero\((%\w+), (\d+)\))"),
                                              "call void @llvm.memset.p0.i64(ptr $1, i8 0, i64 $2, i1 false)");
  llvm::LLVMContext context;
  llvm::SMDiagnostic problem;
  const std::unique_ptr<llvm::Module> module = llvm::parseAssemblyString(text, problem, context);
  if (module == nullptr) return "bad test: " + problem.getMessage().str();
  if (llvm::verifyModule(*module, &llvm::errs())) return "bad test";
  llvm::Function& entry = *module->getFunction("k");
  if (is_librarys) entry.addFnAttr(library_attribute);
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  const llvm::Align four(4);
  try {
    check_operations(entry);
    if (!is_librarys) check_indices(entry, analyses.functions);
    check_accesses(entry, {{std::nullopt, four, true}, {std::nullopt, four, false}, {8, four, true}, {}, {}},
                   Dialect());
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void expect_twins(const std::string& message, const std::string& body, bool is_librarys = false) {
  const std::regex choice("«([^|]*)\\|([\\s\\S]*?)»");
  EXPECT_THAT(verify(std::regex_replace(body, choice, "$1"), is_librarys), testing::HasSubstr(message)) << body;
  EXPECT_EQ(verify(std::regex_replace(body, choice, "$2"), is_librarys), "") << body;
}

/// The first two steps leave such code alone, so only the third can refuse it.
void expect_inlined_twins(const std::string& message, const std::string& body) { expect_twins(message, body, true); }

TEST(Verifier, RefusesWhatIsUndefined) {
  expect_twins("'unreachable'", "br i1 %c, label %no, label %yes \n no: «unreachable|ret void» \n yes:");
  expect_inlined_twins("'unreachable'", "br i1 %c, label %no, label %yes \n no: «unreachable|ret void» \n yes:");
  expect_twins("'udiv' is undefined", "%q = udiv i64 7, «%n|3»");
  expect_twins("'sdiv' is undefined", "%q = sdiv i64 %n, «-1|-2»");
  expect_twins("'urem' is undefined", R"(%ok = icmp ne i64 %n, «1|0»
                                         br i1 %ok, label %divide, label %end
                                         divide: %q = urem i64 7, %n
                                         br label %end
                                         end:)");
  expect_twins("'shl' is undefined", R"(%s = shl i64 1, %n
                                        %ok = icmp ult i64 %n, «65|64»
                                        %r = select i1 %ok, i64 %s, i64 0)");
  expect_twins("'fptosi' is undefined", "%i = fptosi float 1.0 to i32 \n %j = «add i32 1,|freeze i32» %i");
  expect_inlined_twins("undefined value", "%m = add i64 %n, «poison|1»");
  expect_twins("undefined value", "store i32 «poison|0», ptr %pair");
}

TEST(Verifier, RefusesPromises) {
  expect_twins("'noreturn'", "call float @__nv_expf(float 1.0) «noreturn|nounwind»");
  expect_twins("'add' carries a promise", "%m = add «nsw|» i64 %n, 1");
  expect_twins("carries metadata", "%v = load i32, ptr %pair «, !invariant.load !{}|»");
  expect_twins("'llvm.assume'", "«call void @llvm.assume(i1 %c)|»");
  expect_twins("'llvm.lifetime.end", "%a = alloca i32 \n zero(%a, 4) \n «call void @llvm.lifetime.end.p0(ptr %a)|»");
}

TEST(Verifier, RefusesWhatTheDriverOrTheLibrarySupplies) {
  expect_twins("'malloc'", "«call ptr @malloc(i64 4)|»");
  expect_twins("'malloc'", "%a = alloca ptr \n zero(%a, 8) \n store ptr «@malloc|@__nv_expf», ptr %a");
  expect_twins("format of 'vprintf'", "call i32 @vprintf(ptr «%pair|@format», ptr null)");
  expect_twins("does not fit its arguments", "call i32 @vprintf(ptr «@number|@format», ptr null)");
  expect_twins("does not fit its arguments", R"(%a = alloca {i64}
                                                zero(%a, 8)
                                                call i32 @vprintf(ptr «@word|@number», ptr %a))");
  expect_twins("does not fit its arguments", R"(%a = alloca {ptr}
                                                zero(%a, 8)
                                                store ptr «%pair|@format», ptr %a
                                                call i32 @vprintf(ptr @word, ptr %a))");
  expect_twins("only the library may", "«call void @make_view()|»");
  expect_twins("'ferrule.masked'", "«call ptr @ferrule.masked(ptr %view)|»");
  expect_twins("inline assembly", R"(«call void asm "trap;", ""()|»)");
}

TEST(Verifier, WantsZerosWheneverALifeBegins) {
  expect_twins("start as zeros", "%a = alloca i64 \n zero(%a, «4|8») \n load i64, ptr %a");
  expect_twins("start as zeros", "%a = alloca i64 \n «|zero(%a, 8)» \n load i64, ptr %a \n zero(%a, 8)");
  expect_twins("start as zeros", R"(%a = alloca i64
                                    «zero(%a, 8)|»
                                    br label %turn
                                    turn: «|zero(%a, 8)»
                                    load i64, ptr %a
                                    store i64 %n, ptr %a
                                    br i1 %c, label %turn, label %end
                                    end:)");
  expect_twins("no fixed size", "%a = alloca i8, i64 «%n|4»");
}

TEST(Verifier, WantsEachIndexCoveredByItsCheck) {
  const auto subscript = [](const std::string& test, const std::string& size = "4") {
    return "%e = getelementptr [2 x float], ptr %pair, i64 0, i64 %n \n %ok = icmp " + test +
           "\n %g = call ptr @ferrule.guard(ptr %e, i1 %ok, i64 " + size + ") \n store float 1.0, ptr %g";
  };
  expect_twins("not covered by its check", subscript("«slt|ult» i64 %n, 2"));
  expect_twins("not covered by its check", subscript("ult i64 «1|%n», 2"));
  expect_twins("not covered by its check", subscript("ult i64 %n, 2", "«8|4»"));
  expect_twins("outside its object", subscript("ult i64 %n, «3|2»"));
  expect_twins("an index has no check", subscript("ult i64 %n, 2") + "\n load float, ptr «%e|%g»");
  expect_twins("outside its object", "%e = getelementptr float, ptr %pair, i64 «2|1» \n load float, ptr %e");
  expect_twins("outside its object", "%e = getelementptr float, ptr %pair, i64 «-1|0» \n load float, ptr %e");
  expect_twins("aligned to 8", "load i64, ptr %pair, align «8|4»");
  expect_twins("aligned to 2", "%e = getelementptr i8, ptr %pair, i64 «1|2» \n load i16, ptr %e");
}

TEST(Verifier, CountsTheTurnsOfALoopOverAnArray) {
  const auto cursor = [](const std::string& end) {
    return "%end = getelementptr float, ptr %pair, i64 " + end + R"(
            br label %test
            test: %at = phi ptr [%pair, %entry], [%next, %body]
            %more = icmp ne ptr %at, %end
            br i1 %more, label %body, label %done
            body: store float 1.0, ptr %at
            %next = getelementptr float, ptr %at, i64 1
            br label %test
            done:)";
  };
  expect_twins("outside its object", cursor("«3|2»"));
  expect_twins("outside its object", cursor("2") + "«load float, ptr %at|»");
  expect_twins("outside its object", R"(br label %test
                                        test: %i = phi i64 [0, %entry], [%next, %body]
                                        %more = icmp ne i64 %i, «3|2»
                                        br i1 %more, label %body, label %done
                                        body: %at = getelementptr [2 x float], ptr %pair, i64 0, i64 %i
                                        store float 1.0, ptr %at
                                        %next = add i64 %i, 1
                                        br label %test
                                        done:)");
  expect_twins("an index has no check", cursor("«%n|2»"));
  expect_twins("outside its object", R"(br label %turn
                                        turn: %at = phi ptr [%pair, %entry], [«%next|%pair», %turn]
                                        store float 1.0, ptr %at
                                        %next = getelementptr float, ptr %at, i64 1
                                        br i1 %c, label %turn, label %done
                                        done:)");
}

TEST(Verifier, WantsAGuardOrAMaskOnAView) {
  const std::string element = "%e = getelementptr float, ptr %view, i64 %n \n";
  const std::string guard = "%g = call ptr @ferrule.guard(ptr %e, i1 %c, i64 4) \n";
  expect_inlined_twins("not covered by a check", element + guard + "store float 1.0, ptr «%e|%g»");
  expect_inlined_twins("outside its object", element + guard + "store «i64 1|i32 1», ptr %g, align 4");
  expect_inlined_twins("not covered by a check", "%m = call ptr @ferrule.masked(ptr %view) \n load i8, ptr «%view|%m»");
}

TEST(Verifier, RefusesAWriteToWhatOthersRead) {
  expect_twins("may only read", "store i32 1, ptr «@table|%pair»");
  expect_inlined_twins("may only read", R"(%g = call ptr @ferrule.guard(ptr «%input|%view», i1 %c, i64 4)
                                           store i32 1, ptr %g)");
  expect_inlined_twins("may only read", R"(%s = call ptr @ferrule.shared(i64 4, i64 4, i64 16)
                                           %p = call ptr @ferrule.phase(ptr %s, i8 «1|0»)
                                           store i32 1, ptr %p)");
}

TEST(Verifier, FollowsEachAddressToItsObject) {
  const std::string forged = "does not derive from";
  const std::string slot = "%a = alloca ptr \n zero(%a, 8) \n";
  const std::string use = "\n %p = load ptr, ptr %a \n load i32, ptr %p";
  expect_twins("'inttoptr'", "«%p = inttoptr i64 %n to ptr|»");
  expect_inlined_twins(forged, "%p = «inttoptr i64 %n to ptr|freeze ptr %pair» \n load i32, ptr %p");
  expect_twins(forged, "load i32, ptr «@counter|@table»");
  expect_twins(forged, "%p = load ptr, ptr %pair, align 4 \n load i32, ptr «%p|%pair»");
  expect_twins(forged, slot + "store ptr %pair, ptr %a \n «store i64 %n, ptr %a|»" + use);
  expect_twins(forged, slot + "store ptr %pair, ptr %a \n «store i8 1, ptr %a|»" + use);
  expect_twins("may never have been set", slot + "«|store ptr %pair, ptr %a»" + use + "\n store ptr %pair, ptr %a");
  expect_twins("may never have been set", "%p = select i1 %c, ptr %pair, ptr «null|@table» \n load i32, ptr %p");
  expect_twins("may only read", slot + R"(%b = alloca ptr
                                          zero(%b, 8)
                                          %s = insertvalue {ptr} zeroinitializer, ptr «@table|%pair», 0
                                          store {ptr} %s, ptr %b
                                          call void @llvm.memcpy.p0.p0.i64(ptr %a, ptr %b, i64 8, i1 false)
                                          %p = load ptr, ptr %a
                                          store i32 1, ptr %p)");
}

TEST(Verifier, KnowsWhichWayACleanupGoesOn) {
  expect_twins("may never have been set", R"(br i1 %c, label %found, label %cleanup
                                             found: br label %cleanup
                                             cleanup: %result = phi ptr [%pair, %found], [null, %entry]
                                             %where = phi i32 [1, %found], [«1|0», %entry]
                                             switch i32 %where, label %end [i32 1, label %use]
                                             use: load i32, ptr %result
                                             br label %end
                                             end:)");
}

} // namespace
} // namespace ferrule::simt::verifier
