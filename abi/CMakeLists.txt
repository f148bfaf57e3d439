ferrule_sources(sources . support)
ferrule_library(ferrule_abi ${sources})

ferrule_tests(abi_tests round_trips)
