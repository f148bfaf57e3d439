# What the runtime uses is header-only, so that a program links libferrule.a with no other library.
ferrule_header_library(boost_crc boost/crc.hpp "Debian's libboost-dev")
ferrule_header_library(nlohmann_json nlohmann/json.hpp "Debian's nlohmann-json3-dev")
ferrule_header_library(rapidjson rapidjson/encodedstream.h "Debian's rapidjson-dev")

ferrule_sources(sources . support)
ferrule_library(ferrule_abi ${sources})
target_link_libraries(ferrule_abi PRIVATE headers::boost_crc headers::nlohmann_json headers::rapidjson)

ferrule_tests(abi_tests round_trips)
