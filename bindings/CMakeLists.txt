# The runtime needs neither LLVM nor the CUDA toolkit.
ferrule_library(ferrule_runtime
  runtime/arguments.cpp runtime/binding.cpp runtime/cuda_device.cpp runtime/cuda_driver.cpp runtime/device.cpp
  runtime/fault_monitor.cpp runtime/loaded_module.cpp)
target_link_libraries(ferrule_runtime PUBLIC ferrule_abi PRIVATE ${CMAKE_DL_LIBS})

ferrule_library(ferrule_cli
  cli/command_line.cpp cli/doctor.cpp cli/inspect.cpp cli/module_json.cpp cli/npy.cpp cli/run.cpp)
target_link_libraries(ferrule_cli PUBLIC ferrule_runtime)
add_executable(ferrule cli/main.cpp)
target_link_libraries(ferrule PRIVATE ferrule_cli)
install(TARGETS ferrule DESTINATION bin)

if(FERRULE_COMPILER)
  target_sources(ferrule_cli PRIVATE cli/with_compiler.cpp)
  target_link_libraries(ferrule_cli PRIVATE ferrule_linker)

  find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
  ferrule_library(ferrule_cpu_models
    cpu/host_machine.cpp cpu/lowering.cpp cpu/models_float.cpp cpu/models_integer.cpp cpu/models_memory.cpp
    cpu/models_thread.cpp cpu/program.cpp cpu/soft_float.cpp cpu/system_calls.cpp)
  target_link_libraries(ferrule_cpu_models PRIVATE ferrule_ptx)
  target_precompile_headers(ferrule_cpu_models REUSE_FROM ferrule_ptx)
  add_library(ferrule_cpu MODULE cpu/block.cpp cpu/device.cpp cpu/grid.cpp cpu/mapping.cpp)
  target_link_libraries(ferrule_cpu PRIVATE ferrule_cpu_models Boost::context Threads::Threads)
  add_dependencies(ferrule_runtime ferrule_cpu)
  install(TARGETS ferrule_cpu DESTINATION lib)
else()
  target_sources(ferrule_cli PRIVATE cli/without_compiler.cpp)
endif()

ferrule_data(python/ferrule lib/ferrule/python/ferrule)

ferrule_tests(runtime_tests ferrule_runtime)
