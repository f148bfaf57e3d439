ferrule_library(ferrule_linker
  adapters.cpp assumptions.cpp binaries.cpp binary_images.cpp cache.cpp codegen.cpp contracts.cpp conversion.cpp
  driver.cpp failure_queries.cpp fault_reports.cpp idle_loops.cpp images.cpp launch_shapes.cpp liveness.cpp
  llvm_guard.cpp local_atomics.cpp local_memory.cpp merge.cpp module_cache.cpp narrowing.cpp occupancy.cpp optimise.cpp
  pointer_parameters.cpp ptx_usage.cpp ptx_version.cpp safe_calls.cpp signatures.cpp symbols.cpp unit_writer.cpp
  variants.cpp verdicts.cpp wgmma_operands.cpp wrapping_indices.cpp
  optimiser/copies.cpp optimiser/division_tests.cpp optimiser/full_unrolling.cpp optimiser/launch_facts.cpp
  optimiser/packing.cpp optimiser/partial_unrolling.cpp optimiser/rematerialisation.cpp
  ownership/accesses.cpp ownership/check.cpp ownership/collectives.cpp ownership/dangling.cpp ownership/divergence.cpp
  ownership/effects.cpp ownership/folding.cpp ownership/lending.cpp ownership/noncoherent.cpp ownership/normalise.cpp
  ownership/original_ptx.cpp ownership/phases.cpp ownership/places.cpp ownership/promises.cpp ownership/provenance.cpp
  ownership/subject.cpp
  proof/aliasing.cpp proof/arithmetic.cpp proof/barriers.cpp proof/bounds.cpp proof/demands.cpp proof/divisors.cpp
  proof/evaluator.cpp proof/executor.cpp proof/findings.cpp proof/formula.cpp proof/guard.cpp proof/inlining.cpp
  proof/launch.cpp proof/layout.cpp proof/lemmas.cpp proof/machine.cpp proof/problem.cpp proof/prover.cpp
  proof/races.cpp proof/recurrence.cpp proof/script.cpp proof/solver.cpp proof/substitution.cpp proof/term.cpp
  proof/thread_tables.cpp)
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
