# Debian keeps each LLVM in a folder of its own.
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
if(FERRULE_STATIC_LLVM)
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a ${LLVM_LIBRARY_DIR}/libclang*.a ${LLVM_LIBRARY_DIR}/libPolly*.a)
  # Symbols stay hidden, because Triton and llvmlite bring their own LLVM into a process.
  set(llvm_libraries -Wl,--start-group ${archives} -Wl,--end-group -l:libz.a -l:libzstd.a
    -Wl,--gc-sections,--exclude-libs,ALL)
else()
  find_library(FERRULE_CLANG_LIBRARY NAMES clang-cpp libclang-cpp.so.22.1 HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
  set(llvm_libraries LLVM)
  set(clang_libraries ${FERRULE_CLANG_LIBRARY})
endif()

# The IR's vocabulary and the PTX lifter, which the CPU device shares.
ferrule_sources(sources ir ptx)
list(REMOVE_ITEM sources ptx/frontend.cpp)
ferrule_library(ferrule_ptx ${sources})
target_include_directories(ferrule_ptx SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(ferrule_ptx PUBLIC ferrule_abi ${llvm_libraries})
# Every library that uses LLVM shares these.
target_precompile_headers(ferrule_ptx PRIVATE
  <filesystem> <map> <sstream> <llvm/IR/DIBuilder.h> <llvm/IR/IRBuilder.h> <llvm/IR/InstIterator.h> <llvm/IR/Module.h>
  <llvm/IR/PassManager.h>)

# The files that read Clang's AST, whose headers are worth precompiling too.
set(clang_sources
  cuda/action.cpp cuda/ast_types.cpp cuda/clang.cpp cuda/dialect.cpp cuda/instantiation.cpp cuda/shared_objects.cpp
  cuda/frontend.cpp cuda/nvcc.cpp
  cuda/launches/calls.cpp cuda/launches/clauses.cpp cuda/launches/drafts.cpp cuda/launches/expressions.cpp
  cuda/launches/host_values.cpp cuda/launches/statements.cpp
  simt/admission.cpp simt/checker.cpp simt/clauses.cpp
  simt/formats.cpp simt/frontend.cpp simt/host.cpp simt/interface.cpp simt/library.cpp simt/lifetimes.cpp
  simt/rewriting.cpp simt/source.cpp simt/symbols.cpp)
add_library(ferrule_clang OBJECT ${clang_sources})
target_link_libraries(ferrule_clang PRIVATE ferrule_ptx)
target_precompile_headers(ferrule_clang PRIVATE
  <filesystem> <map> <sstream> <clang/AST/ASTContext.h> <clang/AST/Attr.h> <clang/AST/ExprCXX.h> <llvm/IR/Module.h>)

# nvcc packs the entries of a fatbin with LZ4, or with zstd, which LLVM has.
ferrule_header_library(lz4 lz4.h "Debian's liblz4-dev")
if(FERRULE_STATIC_LLVM)
  find_library(FERRULE_LZ4_LIBRARY liblz4.a REQUIRED)
else()
  find_library(FERRULE_LZ4_LIBRARY lz4 REQUIRED)
endif()

ferrule_sources(sources . binary context cuda llvm python rust simt simt/verifier tile)
list(REMOVE_ITEM sources ${clang_sources})
ferrule_library(ferrule_frontends ${sources} ptx/frontend.cpp $<TARGET_OBJECTS:ferrule_clang>)
target_link_libraries(ferrule_frontends PUBLIC ferrule_ptx PRIVATE ${clang_libraries} ${CMAKE_DL_LIBS})
target_link_libraries(ferrule_frontends PRIVATE headers::lz4 ${FERRULE_LZ4_LIBRARY})
target_precompile_headers(ferrule_frontends REUSE_FROM ferrule_ptx)

# Clang's own headers ship with it, less those for other processors and languages.
set(clang_headers ${LLVM_LIBRARY_DIR}/clang/${LLVM_VERSION_MAJOR}/include)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule/clang)
file(CREATE_LINK ${clang_headers} ${PROJECT_BINARY_DIR}/lib/ferrule/clang/include SYMBOLIC)
install(DIRECTORY ${clang_headers}/ DESTINATION lib/ferrule/clang/include
  REGEX "/(arm_|altivec|hexagon|hlsl|hvx|l(a)?sx|opencl|ppc_|riscv|sifive|velintrin|vecintrin|wasm|zos_)[^/]*$" EXCLUDE)
if(SKBUILD)
  include(cuda/sysroot.cmake)
  ferrule_install_sysroot()
endif()

ferrule_data(cuda/include/ferrule include/ferrule)
ferrule_data(cuda/prelude lib/ferrule/clang/prelude)
ferrule_data(simt/include lib/ferrule/include)
ferrule_data(tile/include lib/ferrule/include)
ferrule_data(python/ferrule_producer lib/ferrule/python/ferrule_producer)
