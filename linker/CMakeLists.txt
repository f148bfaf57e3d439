ferrule_sources(sources . analysis cache checks checks/static checks/symbolic emit guard optimiser program proof
  proof/drafts proof/explain proof/limits proof/order proof/simulation proof/smt report resolve)
ferrule_library(ferrule_linker ${sources})
target_link_libraries(ferrule_linker PUBLIC ferrule_abi PRIVATE ferrule_frontends Threads::Threads)
target_precompile_headers(ferrule_linker REUSE_FROM ferrule_ptx)
ferrule_tests(linker_tests ferrule_linker ferrule_ptx)

# An installation has its own Z3, since another version could give other verdicts.
get_filename_component(python_folder "${Python_EXECUTABLE}" DIRECTORY)
find_program(FERRULE_Z3 z3 HINTS ${python_folder})
execute_process(COMMAND ${FERRULE_Z3} --version OUTPUT_VARIABLE z3_version ERROR_QUIET)
if(NOT z3_version MATCHES "version ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 5.1)
  message(FATAL_ERROR "Ferrule needs Z3 5.1 or newer: pip install z3-solver, or set FERRULE_Z3 to the program")
endif()
configure_file(${FERRULE_Z3} ${PROJECT_BINARY_DIR}/lib/ferrule/z3 COPYONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/lib/ferrule/z3 DESTINATION lib/ferrule)
