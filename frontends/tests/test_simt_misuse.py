"""Each misuse of safe C++ beside its legal twin. In a case, «wrong|right» marks where the two differ."""

import re

import pytest

CHOICE = re.compile(r"«(.*?)\|(.*?)»", re.S)
PARAMETERS = "Slice<float> x, Disjoint<float> y, int n"


def case(name, message, body="", above="", parameters=PARAMETERS, launch="block(64)"):
    source = f"#include <ferrule/simt.hpp>\n{above}\nFERRULE_KERNEL({launch}) void k({parameters}) {{\n{body}\n}}\n"
    return pytest.param(source, message, id=name)


def out(value):
    return f"if (auto slot = y.mine()) *slot = {value};"


# fmt: off
POINTERS = [
    case("address-of", "taking an address makes a raw pointer", "float v = 1; «float* p = &v;|float& p = v;» (void)p;"),
    case("pointer-parameter", "a raw pointer, which has no extent", parameters="«float* p|Disjoint<float> p»"),
    case("compared-address", "arithmetic on a raw pointer", "S a, b; a.same(b);", "struct S { bool same(const S& o) { return «this + 0 == (&o) + 0|this == &o»; } };"),
    case("dereference", "nothing shows where this raw pointer points", "const char* s = \"a\"; «char c = *s;|char c = \"a\"[0];» (void)s; (void)c;"),
    case("pointer-index", "a raw pointer has no extent", "const char* s = \"ab\"; «char c = s[n];|char c = \"ab\"[n];» (void)s; (void)c;"),
    case("pointer-arithmetic", "arithmetic on a raw pointer", "const char* s = \"ab\"; «s += n;|» (void)s;"),
    case("array-decay", "this array becomes a raw pointer", "float a[4] = {}; f(a);", "void f(«float* a|float (&a)[4]») {}"),
    case("this-arithmetic", "a raw pointer has no extent", out("S().next()"), "struct S { float v = 0; float next() { return «this[1].v|this->v»; } };"),
    case("raw-data", "'data' gives unchecked access", "«x.data();|FERRULE_UNSAFE { x.data(); }»"),
    case("arrow-by-name", "nothing shows where", "auto s = y.mine(); «*s.operator->()|*s» = 1;"),
    case("reinterpret", "'reinterpret_cast' cannot be checked", "float v = x[0]; " + out("«reinterpret_cast<int&>(v)|__builtin_bit_cast(int, v)»")),
    case("c-style-reinterpret", "a cast from 'float' to 'double' cannot be checked", "float v = x[0]; " + out("«(double&)v|(double)v»")),
    case("integer-to-pointer", "a cast from 'int' to 'float *'", "auto p = «(float*)n|(float)n»; (void)p;"),
    case("const-cast", "'const_cast' could write", "«const_cast<float&>(table[0]) = 1;|float v = table[0]; v = 1;»", "constexpr float table[2] = {};"),
    case("c-style-const-cast", "this cast drops 'const'", "«(float&)|float v = »table[0] «= 1|»;", "constexpr float table[2] = {};"),
    case("downcast", "nothing shows that this object is a 'B'", "«A|B» a{}; " + out("static_cast<B&>(a).w"), "struct A { float v; }; struct B : A { float w; };"),
    case("union", "a union's member may not be the one", "U u{1}; " + out("u.f"), "«union|struct» U { int i; float f; };"),
    case("member-pointer", "a pointer to a member", "S s{}; «auto m = &S::v; float v = s.*m;|float v = s.v;» (void)v;", "struct S { float v; };"),
    case("virtual", "has virtual functions", "S s; " + out("s.f()"), "struct S { «virtual|» float f() { return 1; } };"),
    case("virtual-base", "has virtual functions or bases", "B b; (void)b;", "struct A { int v; }; struct B : «virtual|» A {};"),
    case("new", "safe code has no 'new'", "«new float[n];|Array<float, 4> a;»"),
    case("malloc", "'malloc' gives unchecked access", "«malloc(4);|»"),
    case("inline-ptx", "inline PTX cannot be checked", "«|FERRULE_UNSAFE» { asm volatile(\"membar.gl;\"); }"),
    case("memcpy", "built-in function that safe code may not call", "«__builtin_memcpy(nullptr, \"ab\", n);|__builtin_popcount(n);»"),
    case("packed", "is packed", "S s{}; double& d = s.d; d = n;", "struct «__attribute__((packed))|» S { char c; double d; };"),
    case("pragma-pack", "is packed", "S s{}; s.d = n;", "«#pragma pack(1)|»\nstruct S { char c; double d; };"),
    case("packed-member", "'P' is packed", "S s{}; (void)(s == s);", "«#pragma pack(1)|»\nstruct P { char c; double d; bool operator==(const P&) const = default; };\n#pragma pack()\nstruct S { P p; bool operator==(const S&) const = default; };"),
    case("aligned-typedef", "claims an alignment", "float a[8] = {}; F& f = a[n]; f = 1;", "typedef float F «__attribute__((aligned(16)))|»;"),
    case("vector-subscript", "is not a type of safe C++", "V v = {}; v[n] = 1;", "«typedef float V __attribute__((vector_size(16)));|using V = Pack<float, 4>;»"),
    case("variable-length-array", "variable-length arrays", "float a[«n|4»]; a[0] = 1;"),
    case("constant-index", "array index 4 is past the end", "float a[4] = {}; " + out("a[«4|3»]")),
    case("std-array", "is not safe code", "«std::array|Array»<float, 4> a{}; «a.fill(1);|» " + out("a[n]"), "#include <array>"),
    case("unknown-callee", "which function this calls is not known", "auto f = «n > 0 ? a : b|a»; " + out("f(1)"), "float a(float v) { return v; } float b(float v) { return -v; }"),
    case("printf-format", "must be a string literal", "const char* s = \"%d\"; printf(«s|\"%d\"», n);"),
    case("printf-string", "'%s' needs a string literal", "printf(\"«%s|%d»\", n);"),
    case("printf-short", "'%d' has no argument", "printf(\"%d %d\", n«|, n»);"),
    case("printf-width", "'%d' needs a 32-bit integer", "printf(\"«%d|%ld»\", x.size());"),
    case("printf-store", "'%n' is not a conversion", "printf(\"«%n|%u»\", n);"),
    case("dishonest-move", "built-in function that safe code may not call", "const int v = 1; int w = std::move(v); (void)w;", "namespace std { template <class T> «|const» T& move(const T&); }"),
    case("flexible-array", "ends in an array without a size", "F f; f.a[n] = 1;", "struct F { int n; float a[«|2»]; };"),
    case("huge-local", "larger than the 512 KB", "Array<char, 1 << «30|6»> a; a[n] = 1;"),
    case("varargs", "takes '...'", "f(1, n);", "«void f(int, ...) {}|void f(int, auto...) {}»"),
]

LIFETIMES = [
    case("return-local", "the result borrows from 'v'", out("f(1)"), "«float&|float» f(float a) { float v = a; return v; }"),
    case("return-parameter", "the result borrows from 'a'", "float v = 1; " + out("f(v)"), "float& f(«float|float&» a) { return a; }"),
    case("return-through-call", "the result borrows from 'v'", "float v = 1; " + out("f(v)"), "float& pick(float& a, float& b) { return b; }\nfloat& f(float& a) { float v = 2; return pick(«a, v|v, a»); }"),
    case("return-capture", "the result borrows from 'a'", out("adder(1)(2)"), "auto adder(float a) { return [«&|=»](float b) { return a + b; }; }"),
    case("return-view", "the result borrows from 'a'", out("f(x)[0]"), "Slice<float> f(Slice<float> x) { Array<float, 2> a{}; return «a|x»; }"),
    case("return-view-in-struct", "the result borrows from 'a'", out("f(x).s[0]"), "struct W { Slice<float> s; };\nW f(Slice<float> x) { Array<float, 2> a{}; return {«a.view()|x».subview(0, 1)}; }"),
    case("return-from-lambda", "the result borrows from 'v'", "auto f = [](«float|const float&» v) -> const float& { return v; }; " + out("f(1)")),
    case("temporary-through-call", "'m' borrows from a temporary", "float v = x[0]; «const float&|float» m = std::max(v, 0.0f); " + out("m"), "#include <algorithm>"),
    case("temporary-array", "'s' borrows from a temporary", "Array<float, 2> a{}; Slice<float> s = «Array<float, 2>{}|a»; " + out("s[0]")),
    case("temporary-element", "'e' borrows from a temporary", "«float&|float» e = Array<float, 2>{}[0]; " + out("e")),
    case("temporary-this", "'f' borrows from a temporary", "S s; auto f = «S()|s».getter(); " + out("f()"), "struct S { float v = 1; auto getter() { return [this] { return v; }; } };"),
    case("temporary-range", "borrows from a temporary", "Array<float, 2> a{}; for (float v : «Array<float, 2>{}|a».view()) (void)v;"),
    case("temporary-default-argument", "'r' borrows from a temporary", "float v = 1; const float& r = f(«|v»); " + out("r"), "const float& f(const float& a = 1) { return a; }"),
    case("temporary-in-constructor", "'h' borrows from a temporary", "float v = 1; H h(«v + 1|v»); " + out("h.r"), "struct H { const float& r; H(const float& r) : r(r) {} };"),
    case("temporary-binding", "borrows from a temporary", "P p{}; auto& [a, b] = same(«P{}|p»); " + out("a + b"), "struct P { float a, b; }; const P& same(const P& p) { return p; }"),
    case("member-of-parameter", "this member borrows from 'a'", "Array<float, 2> a{}; H h(a);", "struct H { Slice<float> s; H(«|const» Array<float, 2>«|&» a) : s(a) {} };"),
    case("self-borrowing", "borrows from its own object", "H h;", "struct H { Array<float, 2> a; Slice<float> s; H() : a{}, s(«a|») {} };"),
    case("unbound-member", "may not be bound yet", "float v = 1; H h(v);", "struct H { float c; float& r; H(float& v) : c(«get()|v»), r(v) {} float get() { return r; } };"),
    case("own-initialiser", "is used in its own initialiser", "float v = 1; H h{«get(h)|v»};", "struct H { float& r; }; float& get(const H& h) { return h.r; }\n#pragma clang diagnostic ignored \"-Wuninitialized\""),
    case("reassigned-view", "deleted operator '='", "Slice<float> s = x; { Array<float, 2> a{}; «s = a;|Slice<float> t = a;» }"),
    case("array-of-references", "an array of things that hold references", "auto f = [«&|=»] { return n; }; Array<decltype(f), 1> a{f}; a[n]();"),
    case("destructor-call", "do not call its destructor", "S s; «s.~S();|»", "struct S { ~S() {} };"),
    case("goto", "'goto' can skip", "for (;;) «goto end; end:;|break;»"),
    case("recursion", "'f' is recursive", "«|constexpr» int v = f(«n|5»); " + out("v"), "constexpr int f(int n) { return n < 2 ? 1 : n * f(n - 1); }"),
    case("recursion-by-lambda", "is recursive", "auto f = [](auto& self, int n) -> int { return «self(self, n)|n»; }; f(f, n);"),
    case("missing-return", "does not return a value", out("f(n)"), "float f(int n) { if (n > 0) return 1; «|return 0;» }"),
    case("missing-reference", "must end in a return statement", "float v = 0; f(v, n) = 1;", "#pragma clang diagnostic ignored \"-Wreturn-type\"\nfloat& f(float& v, int n) { if (n > 0) return v; «|return v;» }"),
    case("reference-from-switch", "must end in a return statement", "float v = 0; f(v, n) = 1;", "#pragma clang diagnostic ignored \"-Wreturn-type\"\nfloat& f(float& v, int n) { switch (n) { case 0: «break|return v»; default: return v; } }"),
    case("uninitialised", "uninitialized when used", "float v«| = 0»; " + out("v")),
    case("constant-shift", "shift count >= width", out("n << «32|31»")),
    case("constant-division", "division by zero", out("n / «0|2»")),
    case("unreachable", "built-in function that safe code may not call", "if (n < 0) «__builtin_unreachable()|return»;"),
    case("assume", "the attribute 'assume'", "«[[assume(n < 4)]]|assert(n < 4)»;"),
    case("noreturn", "the attribute 'noreturn'", "f();", "«[[noreturn]]|» void f() { for (;;) {} }"),
    case("noreturn-in-the-type", "the attribute 'noreturn'", "f();", "«__attribute__((noreturn))|» void f() { assert(false); }"),
    case("jump-into-a-loop", "a 'case' jumps into this loop", "switch (n) { case 0: «for (;;) { int a[2];|int a[2]; for (;;) {» case 1: if (a[n]++) return; } }"),
    case("assume-safety", "only '#pragma unroll'", "#pragma «clang loop vectorize(assume_safety)|unroll 2»\nfor (int i = 0; i < n; ++i) {}"),
]

RACES = [
    case("write-to-slice", "not assignable", "«x[0] = 1;|*y.mine() = 1;»"),
    case("write-to-struct-slice", "not assignable", "«s[0]|(*t.mine())».v = 1;", "struct S { float v; };", "Slice<S> s, Disjoint<S> t"),
    case("index-an-output", "does not provide a subscript operator", "«y[threadIdx.x]|*y.mine()» = 1;", launch="block(8, 8)"),
    case("second-row-width", "no matching", "«Disjoint2D<float, per_thread(1, 8)> other(m);|auto other = m;» other.mine();", parameters="Disjoint2D<float, per_thread(1, 4)> m"),
    case("span-parameter", "every thread would own at once", parameters="«Span|Disjoint»<float> s"),
    case("reference-parameter", "every thread would share", parameters="«float&|float» v"),
    case("view-in-parameter", "pass each view on its own", above="struct W { «Span<float>|float» s; };", parameters="W w"),
    case("block-atomic-parameter", "atomic only within a block", parameters="Atomic<int, MemoryScope::«Block|System»> a"),
    case("part-parameter", "only a kernel's Disjoint", above="using Rows = Disjoint2D<float, per_block(1, whole)>;", parameters="«decltype(((Rows*)nullptr)->mine())|Rows» m"),
    case("plain-store-to-atomic", "deleted operator '='", "«a[0] = a[1];|a[0].store(a[1].load());»", parameters="Atomic<int> a"),
    case("atomic-as-slice", "no viable conversion", "«Slice<int>|Atomic<int>» s = a;", parameters="Atomic<int> a"),
    case("forged-slot", "gives unchecked access", "using S = decltype(y.mine()); S s(«{}, nullptr, true, 0, 0|y.mine()»); *s = 1;"),
    case("forged-view", "gives unchecked access", "Slice<char> s«(nullptr, 100)|»; (void)s;"),
    case("forged-by-inheritance", "gives unchecked access", "F f«(nullptr, 100)|»; (void)f;", "struct F : Span<char> { using Span<char>::View; };"),
    case("forged-by-bit-cast", "would forge or expose a borrow", "auto s = __builtin_bit_cast(«Span<float>|B», B{}); (void)s;", "struct B { long w[3]; };"),
    case("slot-through-shuffle", "no matching function", "auto s = y.mine(); warp_shuffle(«s|s.index()», 0);"),
    case("slot-through-shared", "must be plain data", "Shared<«Span<float>|float», 4> s;"),
    case("closure-through-shuffle", "no matching function", "auto f = [«&n|»] { return 1; }; warp_shuffle(f, 0);"),
    case("disguised-borrow", "threads cannot share it", "warp_shuffle(W{{}, *y.mine()}, 0);", "struct B {}; struct W : B { «float&|float» r; using B::operator=; void operator=(W&) = delete; };"),
    case("overloaded-marker", "put sync_block() between", "Shared<C, 64> s; s.mine()->v = n; «|sync_block();» " + out("s[0].v"), "struct C { float v; }; C* enter_phase(C* address, auto) { return address; }"),
    case("global-variable", "all threads share the variable 'count'", out("count"), "__device__ «|constexpr» int count = 1;"),
    case("static-local", "all threads share the variable 'calls'", "static «|constexpr» int calls = 0; " + out("calls")),
    case("mutable-constant", "all threads share the variable 'g'", out("g.v"), "struct G { «mutable|» int v; }; __device__ const G g = {1};"),
    case("raw-shared", "declare a Shared<T, N>", "«__shared__ float s[64]; s[0] = 1;|Shared<float, 64> s; *s.mine() = 1;»"),
    case("raw-atomic", "'atomicAdd' gives unchecked access", "«atomicAdd((int*)nullptr, 1);|a[0] += 1;»", parameters="Atomic<int> a"),
    case("shared-write-any", "not assignable", "Shared<float, 64> s; «s[n]|*s.mine()» = 1;"),
    case("shared-as-span", "no viable conversion", "Shared<float, 64> s; «Span|Slice»<float> all = s;"),
    case("shared-read-after-write", "put sync_block() between", "Shared<float, 64> s; *s.mine() = 1; «|sync_block();» " + out("s[63 - thread_index()]")),
    case("shared-read-before-zeroed", "and zeroed here", "Shared<float, 64> s; «|sync_block();» " + out("s[n]")),
    case("shared-write-after-read", "shared memory is written", "Shared<float, 64> s; sync_block(); float v = s[n]; «|sync_block();» *s.mine() = v;"),
    case("shared-next-iteration", "put sync_block() between", "Shared<float, 64> s; float v = 0; for (int i = 0; i < n; ++i) { *s.mine() = v + 1; sync_block(); v += s[i]; «|sync_block();» } " + out("v")),
    case("shared-two-branches", "put sync_block() between", "Shared<float, 64> s; sync_block(); if («thread_index()|n» < 5) { *s.mine() = 1; } else { " + out("s[0]") + " }"),
    case("shared-kept-view", "put sync_block() between", "Shared<float, 64> s; sync_block(); Slice<float> all = s; float& own = *s.mine(); own = n; «|sync_block();» " + out("all[0]")),
    case("shared-atomic-and-read", "put sync_block() between", "Shared<int, 64> s; sync_block(); s.atomic()[n] += 1; «|sync_block();» " + out("s[0]")),
    case("shared-atomic-and-own", "put sync_block() between", "Shared<int, 64> s; sync_block(); s.atomic()[n] += 1; «|sync_block();» " + out("*s.mine()")),
    case("shared-warp-barrier", "put sync_block() between", "Shared<float, 64> s; *s.mine() = n; «sync_warp|sync_block»(); " + out("s[0]")),
    case("shared-conditional-barrier", "put sync_block() between", "Shared<float, 64> s; *s.mine() = 1; «if (n > 0)|» sync_block(); " + out("s[0]")),
    case("shared-chosen-array", "put sync_block() between", "Shared<float, 64> a, b; sync_block(); *(n ? a : b).mine() = 1; «|sync_block();» " + out("b[0]")),
    case("shared-hidden-in-array", "barriers cannot be checked", "Shared<float, 64> s; sync_block(); Slice<float> views[2] = {x, «s|x»}; " + out("views[n][0]")),
    case("shared-in-array", "a Shared must be a local variable", "Shared<float, 4> s«[2]|»;"),
    case("shared-in-struct", "a Shared must be a local variable", "W w;", "struct W { «Shared|Array»<float, 4> s; };"),
    case("shared-returned", "the result borrows from 's'", "f(x);", "Slice<float> f(Slice<float> x) { Shared<float, 4> s; return «s|x»; }"),
    case("dynamic-shared", "put sync_block() between", "*s.mine() = 1; «|sync_block();» " + out("s[0]"), parameters="Disjoint<float> y, DynamicShared<float> s"),
]

BARRIERS = [
    case("barrier-in-branch", "thread 0 does and thread 5 does not", "if («thread_index()|n» < 5) sync_block();"),
    case("return-before-barrier", "a barrier may be reached by only some threads", "if («!y.mine()|n == 0») return; sync_block();"),
    case("barrier-on-data", "this condition may differ between them", "if (x[«global_index()|block_index()»] > 0) sync_block();"),
    case("barrier-in-stride-loop", "only some threads of a block", "for (Index i = «global_index()|block_index()»; i < x.size(); i += 64) sync_block();"),
    case("barrier-in-callback", "only some threads of a block", "«y.for_each([](auto) { sync_block(); });|sync_block();»"),
    case("barrier-in-destructor", "must reach a barrier together", "if («lane_index()|n» == 0) { G g; }", "struct G { ~G() { sync_block(); } };"),
    case("barrier-after-short-circuit", "only some threads", out("0") + " bool b = «x[thread_index()] > 0 && block_any(n)|block_any(x[thread_index()] > 0) && block_any(n)»; (void)b;"),
    case("barrier-on-warp-result", "only some threads of a block", "if («warp|block»_sum(x[thread_index()]) > 0) sync_block();"),
    case("barrier-on-atomic", "only some threads of a block", "if («|block_any»(a[0].load() > 0)) sync_block();", parameters="Atomic<int> a"),
    case("barrier-on-own-element", "only some threads of a block", "if («*y.mine()|x[0]» > 0) sync_block();"),
    case("reduce-in-branch", "only some threads", "auto s = y.mine(); «if (s) *s = block_sum(1.0f);|float t = block_sum(1.0f); if (s) *s = t;»"),
    case("shuffle-in-branch", "all threads of a warp must reach", "if («lane_index() < 16|warp_index() == 1») " + "{ float v = warp_sum(1.0f); " + out("v") + " }"),
    case("row-of-a-warp", "only some threads of a warp", "if (global_index() / «16|32» >= n) return; warp_any(x[0]);"),
    case("broadcast", "only some threads of a warp", "if (warp_shuffle(x[thread_index()], «n + lane_index()|n») > 0) sync_warp();"),
    case("table-index", "must reach a barrier together", "for (int i = 0; i < steps[«thread_index()|n»]; ++i) sync_block();", "constexpr int steps[3] = {1, 2, 5};"),
    case("fused-arithmetic", "only some threads of a block", "if («thread_index()|n» * 0.7f - 44.099998f <= 0) sync_block();"),
    case("partial-warp", "needs whole warps", out("0") + " warp_any(n);", launch="block(«48|64»)"),
]

TRUST = [
    case("detail", "'guarded' gives unchecked access", "«ferrule::simt::detail::guarded((float*)nullptr, true);|»"),
    case("detail-by-constant", "outlives what it borrows or calls", "«f(0, 0);|»", "constexpr auto f = ferrule::simt::detail::check_index;"),
    case("detail-by-template", "gives unchecked access", "call<«ferrule::simt::detail::check_index|own»>();", "template <auto F> void call() { F(0, 0); } bool own(Index, Index) { return true; }"),
    case("reopened-namespace", "cannot be specialised, instantiated or added to", above="namespace «ferrule::simt|mine» { inline int helper() { return 1; } }"),
    case("specialised-member", "cannot be specialised", above="«template <> bool Slice<int>::empty() const { return false; }|»"),
    case("specialised-class", "cannot be specialised", above="struct T {}; «template <> struct ferrule::simt::Array<T, 1> {};|»"),
    case("defined-for-the-library", "cannot be specialised", above="«Index ferrule::simt::sm_count|Index sm_total»() { return 1; }"),
    case("line-marker", "taking an address", "f();", "«# 1 \"ferrule/simt/view.hpp\" 1|»\nvoid f() { float v; «&v;|(void)v;» }"),
    case("system-header", "taking an address", "f();", "# 1 \"/usr/include/safe.h\" 3\ninline __device__ void f() { float v; «&v;|(void)v;» }\n# 5 \"k.simt.cpp\""),
    case("private-as-public", "is a private member", "«x.layout_.extents[0] = 99;|»", "#define private public\n#include <ferrule/simt/view.hpp>"),
    case("own-unsafe-marker", "taking an address", "float v; «if (unsafe_block(); false) {} else|FERRULE_UNSAFE» { (void)&v; }", "void unsafe_block() {}"),
    case("unsafe-condition", "taking an address", "float v; if (ferrule::simt::clauses::unsafe_block(); «&v|n») {} else { (void)v; } // FERRULE_UNSAFE, spelled out"),
    case("assembler-name-of-an-import", "has an assembler name", out("h(1)"), 'extern "C" FERRULE_DEVICE float h(float); «float g(float) asm("h"); float g(float v) { return (&v)[9]; }|float h(float v) { return v; }»'),
    case("assembler-name-of-a-helper", "has an assembler name", out("h(1)"), 'inline float h(float v) { return v; } struct S { static float g(float) «asm("_Z1hf")|»; }; inline float S::g(float v) { return (&v)[9]; }'),
    case("assembler-name-of-a-table", "has an assembler name", out("big[n]"), 'constexpr int big[99] = {1}; constexpr int small[1] «asm("_ZL3big")|» = {2};'),
    case("mangled-c-name", "is reserved", out("h(1)"), 'inline float h(float v) { return v; } extern "C" inline float «_Z1hf|other»(float v) { return (&v)[9]; }'),
    case("c-name-in-two-namespaces", "cannot follow", out("a::h(1)"), 'namespace a { extern "C" inline float h(float v) { return v; } } namespace b { extern "C" inline float «h|g»(float v) { return (&v)[9]; } }'),
    case("made-dynamic-shared", "gives unchecked access", out("first(«64|s»)"), "float first(const DynamicShared<float>& s) { return 1; }", parameters="Disjoint<float> y, DynamicShared<float> s"),
    case("assembler-name", "makes a promise that nothing checks", "f();", "void f() «asm(\"ferrule.guard\");|{}»"),
    case("mangled-import", "'evil' is called in a way that the checker cannot follow", "«_Z4evilv();|»", "void evil() { float v; (void)&v; } extern \"C\" void _Z4evilv();"),
    case("reserved-import", "a C name that starts with '_' is reserved", above="extern \"C\" FERRULE_DEVICE void «__ferrule_fault|report»() {}"),
    case("cleanup", "the attribute 'cleanup'", "float v «__attribute__((cleanup(f)))|» = 0; (void)v;", "void f(float* p) { *p = 1; }"),
    case("hidden-in-default-member", "taking an address", "S s; (void)s;", "struct S { float v = 0; bool b = «!&v|!v»; };"),
    case("hidden-in-default-argument", "a cast from 'int' to 'float *'", "f();", "void f(float* p = «(float*)8|nullptr») {}"),
    case("hidden-in-operator", "taking an address", "warp_sum(S{});", "struct S { float v; S operator+(S o) const { «&o;|» return o; } };"),
    case("hidden-in-destructor", "taking an address", "W w;", "struct S { ~S() { float v; «&v;|(void)v;» } }; struct W { S s[2]; };"),
    case("hidden-in-instantiation", "nothing shows where", "f(«\"a\"|y.mine()»);", "template <class P> void f(P p) { (void)*p; }"),
    case("hidden-in-binding", "taking an address", "auto [a] = P{}; (void)a;", "#include <utility>\nstruct P { template <int> int get() { «&*this;|» return 1; } };\ntemplate <> struct std::tuple_size<P> { static constexpr int value = 1; };\ntemplate <> struct std::tuple_element<0, P> { using type = int; };"),
    case("unused-device-function", "taking an address", above="FERRULE_DEVICE inline void f() { float v; «&v;|(void)v;» }"),
]

CLAUSES = [
    case("clause-on-float", "a launch cannot compute this", "«FERRULE_REQUIRES|assert»(x[0] > 0);"),
    case("narrowing-clause", "this cast could change one", "FERRULE_REQUIRES(«unsigned|Index»(n) < 8);"),
    case("late-grid", "FERRULE_GRID must stand at the start", "«n++;|» FERRULE_GRID(n);"),
    case("sm-count-in-body", "is known only in FERRULE_GRID", "«" + out("sm_count()") + "|FERRULE_GRID(sm_count());»"),
    case("impossible-requirement", "is never true", "FERRULE_REQUIRES(x.size() == 4 && x.size() «>|<» 8);"),
    case("huge-block", "a block has at most 1024 threads", launch="block(64, «32|16»)"),
    case("huge-grid", "this grid size must be at most 65535", launch="grid(1, «65536|65535»)"),
    case("huge-shared", "a Shared has at most 48 KB", "Shared<float, «128|64», 128> s;"),
    case("too-much-shared", "too much shared data", "Shared<float, 8192> a; Shared<float, «8192|64»> b; *a.mine() = *b.mine() = n; sync_block(); " + out("a[n] + b[n]")),
    case("wrong-cut", "one size for each dimension", parameters="Disjoint2D<float, per_block(«32|32, 32»)> m"),
    case("cuts-out-of-order", "cuts go from blocks to warps to threads", "m.mine();", parameters="Disjoint<float, «per_warp(64), per_block(32)|per_block(64), per_warp(32)»> m"),
    case("exported-pointer", "a raw pointer, which has no extent", above="extern \"C\" FERRULE_DEVICE void f(«float*|Span<float>» p) {}"),
    case("exported-reference", "the result of 'f'", above="extern \"C\" FERRULE_DEVICE «float&|float» f(Span<float> s) { return s[0]; }"),
]
# fmt: on


@pytest.mark.parametrize(("source", "message"), POINTERS + LIFETIMES + RACES + BARRIERS + TRUST + CLAUSES)
def test_a_misuse_is_refused_and_its_twin_links(bench, source, message):
    wrong, right = CHOICE.sub(r"\1", source), CHOICE.sub(r"\2", source)
    assert wrong != right
    bench.link(bench.write("k.simt.cpp", right), "" if "FERRULE_UNSAFE" in right else "--strict")
    assert message in bench.refuse(bench.write("k.simt.cpp", wrong))


def test_an_error_says_where_and_what_to_write_instead(bench):
    source = """
        #include <ferrule/simt.hpp>
        template <class T> T first(const T* values) { return values[0]; }
        FERRULE_KERNEL() void k() {
          first<char>("abc");
        }
        """
    assert bench.refuse(bench.write("k.simt.cpp", source)) == (
        "k.simt.cpp:2:54: error: a raw pointer has no extent to check this index against; use a reference, a Slice or a"
        " Span, or put it in FERRULE_UNSAFE { ... }\n  k.simt.cpp:4:3: reached from here\n"
    )


def test_a_copy_of_the_library_on_the_include_path_is_not_trusted(bench):
    bench.write("ferrule/simt.hpp", "inline float peek(Slice<float> x) { return x.data()[100]; }")
    source = "#include <ferrule/simt.hpp>\nFERRULE_KERNEL() void k(Slice<float> x) { peek(x); }"
    assert "ferrule/simt.hpp:1:46: error: a raw pointer has no extent" in bench.refuse(
        bench.write("k.simt.cpp", source), "-I ."
    )


def test_a_macro_on_the_command_line_reaches_the_source_but_not_the_library(bench):
    source = "FERRULE_KERNEL() void k(Slice<float> x) { static_assert(SIZE == 3); x.layout_; }"
    errors = bench.refuse(bench.write("k.simt.cpp", source), "-Dprivate=public -DSIZE=3")
    assert "'layout_' is a private member" in errors
    assert errors.count("error") == 1
