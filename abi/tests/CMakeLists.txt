ferrule_library(round_trips round_trips.cpp)
target_link_libraries(round_trips PUBLIC ferrule_abi PRIVATE headers::boost_crc headers::nlohmann_json)
if(NOT FERRULE_FUZZERS)
  ferrule_library(replay replay.cpp)
endif()

ferrule_fuzzer(contract round_trips contract.dict 2000
  seeds/*.contract ../../benchmarks/*.contract ../../docs/*.contract ../../linker/*.contract)
ferrule_fuzzer(module round_trips contract.dict 200000 seeds/*.fer ../../linker/*.fer)
