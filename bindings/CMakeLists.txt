# The runtime needs neither LLVM nor the CUDA toolkit.
ferrule_sources(sources runtime)
ferrule_library(ferrule_runtime ${sources})
target_link_libraries(ferrule_runtime PUBLIC ferrule_abi PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

# libferrule.a and libferrule.so: the runtime behind the C API.
add_library(ferrule_c OBJECT c/api.cpp)
target_include_directories(ferrule_c PRIVATE ${PROJECT_SOURCE_DIR} include)
foreach(kind STATIC SHARED)
  string(TOLOWER ferrule_${kind} target)
  add_library(${target} ${kind}
    $<TARGET_OBJECTS:ferrule_c> $<TARGET_OBJECTS:ferrule_runtime> $<TARGET_OBJECTS:ferrule_abi>)
  target_include_directories(${target} INTERFACE include)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ferrule ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()
set_target_properties(ferrule_shared PROPERTIES NO_SONAME ON INSTALL_RPATH $ORIGIN/ferrule BUILD_RPATH $ORIGIN/ferrule)
target_link_options(ferrule_shared PRIVATE LINKER:-soname,libferrule.so LINKER:-z,nodelete)
target_link_options(ferrule_static INTERFACE LINKER:-rpath,${PROJECT_BINARY_DIR}/lib/ferrule)
install(TARGETS ferrule_static ferrule_shared DESTINATION lib)
ferrule_data(include/ferrule include/ferrule)

include(CMakePackageConfigHelpers)
ferrule_data(cmake lib/cmake/Ferrule)
set(version_file ${PROJECT_BINARY_DIR}/lib/cmake/Ferrule/FerruleConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(FILES ${version_file} DESTINATION lib/cmake/Ferrule)

add_library(ferrule_cli OBJECT
  cli/command_line.cpp cli/dispatch.cpp cli/doctor.cpp cli/inspect.cpp cli/named_arguments.cpp cli/npy.cpp
  cli/run.cpp cli/tune.cpp)
target_link_libraries(ferrule_cli PUBLIC ferrule_runtime)
add_executable(ferrule cli/main.cpp)
target_include_directories(ferrule PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(ferrule PROPERTIES INSTALL_RPATH $ORIGIN/../lib/ferrule BUILD_RPATH $ORIGIN/../lib/ferrule)
install(TARGETS ferrule DESTINATION bin)

if(FERRULE_COMPILER)
  set(Boost_USE_STATIC_LIBS ${FERRULE_STATIC_LLVM})
  find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
  ferrule_library(ferrule_cpu_models
    cpu/exchange.cpp cpu/host_machine.cpp cpu/instrumentation.cpp cpu/lowering.cpp cpu/matrix_elements.cpp
    cpu/models_bulk.cpp cpu/models_float.cpp cpu/models_integer.cpp cpu/models_matrix.cpp cpu/models_mbarrier.cpp
    cpu/models_memory.cpp cpu/models_thread.cpp cpu/models_wgmma.cpp cpu/models_wmma.cpp cpu/nans.cpp cpu/program.cpp
    cpu/soft_float.cpp cpu/system_calls.cpp cpu/warp_product.cpp)
  target_link_libraries(ferrule_cpu_models PRIVATE ferrule_ptx)
  target_precompile_headers(ferrule_cpu_models REUSE_FROM ferrule_ptx)

  ferrule_sources(sources embed)
  ferrule_library(ferrule_embed ${sources})
  target_link_libraries(ferrule_embed PRIVATE ferrule_frontends ferrule_linker)
  target_precompile_headers(ferrule_embed REUSE_FROM ferrule_ptx)

  # All that needs LLVM: the command, which `ferrule` calls, and the CPU device, which the runtime loads on demand.
  ferrule_sources(checker cpu/checker)
  add_library(ferrule_compiler SHARED
    cli/check.cpp cli/conform.cpp cli/python_command.cpp cli/with_compiler.cpp
    cpu/backend.cpp cpu/block.cpp cpu/bulk_copy.cpp cpu/grid.cpp cpu/heap.cpp
    cpu/mapping.cpp cpu/mbarrier.cpp cpu/memory_port.cpp cpu/tensor_map.cpp ${checker})
  target_link_libraries(ferrule_compiler PRIVATE
    ferrule_cli ferrule_embed ferrule_linker ferrule_cpu_models Boost::context Threads::Threads)
  if(FERRULE_STATIC_LLVM)
    target_sources(ferrule_compiler PRIVATE cli/arc4random.cpp)
  endif()
  set_target_properties(ferrule_compiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule)
  install(TARGETS ferrule_compiler DESTINATION lib/ferrule)
  target_link_libraries(ferrule PRIVATE ferrule_compiler)
else()
  target_sources(ferrule PRIVATE cli/without_compiler.cpp)
  target_link_libraries(ferrule PRIVATE ferrule_cli)
endif()

if(FERRULE_PYTHON_EXTENSION)
  add_subdirectory(dlpack)
  if(FERRULE_COMPILER)
    add_subdirectory(tvm_ffi)
  endif()
endif()
add_subdirectory(python)
add_subdirectory(notices)
if(FERRULE_SANITIZERS)
  add_subdirectory(tests/sanitizers)
endif()

ferrule_tests(runtime_tests ferrule_static ferrule_runtime)
if(FERRULE_TESTS)
  # It has the real driver's name, so a program that is linked with it finds it in that one's place.
  add_library(fake_driver SHARED tests/fake_gpu/driver.cpp)
  target_include_directories(fake_driver PUBLIC ${PROJECT_SOURCE_DIR})
  set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_gpu)
  add_executable(fake_gpu_tests tests/fake_gpu/device_test.cpp tests/fake_gpu/streams_test.cpp)
  target_link_libraries(fake_gpu_tests PRIVATE fake_driver ferrule_static GTest::gmock GTest::gtest_main)
  if(FERRULE_COMPILER)
    add_test(NAME fake_gpu_tests COMMAND fake_gpu_tests --gtest_brief=1)
  endif()
endif()
