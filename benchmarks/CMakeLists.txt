find_package(benchmark REQUIRED)
include_directories(${PROJECT_SOURCE_DIR})

add_executable(launch_benchmark launch_benchmark.cpp)
target_link_libraries(launch_benchmark PRIVATE ferrule_static benchmark::benchmark)
# The CPU device's peer is a plain scalar loop.
target_compile_options(launch_benchmark PRIVATE -O2 -fno-tree-vectorize)

add_executable(overhead_benchmark overhead_benchmark.cpp)
target_link_libraries(overhead_benchmark PRIVATE ferrule_static benchmark::benchmark_main ${CMAKE_DL_LIBS})

add_executable(simt_benchmark simt_benchmark.cpp)
target_link_libraries(simt_benchmark PRIVATE ferrule_static benchmark::benchmark)

if(FERRULE_COMPILER)
  add_executable(link_benchmark link_benchmark.cpp)
  target_link_libraries(link_benchmark PRIVATE ferrule_linker benchmark::benchmark_main)
  add_executable(growth_benchmark growth_benchmark.cpp)
  target_link_libraries(growth_benchmark PRIVATE ferrule_linker benchmark::benchmark_main)
endif()
