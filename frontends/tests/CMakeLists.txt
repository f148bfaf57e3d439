ferrule_library(ptx_round_trip ptx_round_trip.cpp)
if(FERRULE_FUZZERS)
  # The parser alone needs no LLVM.
  target_sources(ptx_round_trip PRIVATE
    ../ir/data_type.cpp ../ptx/operand_parser.cpp ../ptx/parser.cpp ../ptx/syntax.cpp ../ptx/tokens.cpp)
  target_link_libraries(ptx_round_trip PUBLIC ferrule_abi)
else()
  target_link_libraries(ptx_round_trip PUBLIC ferrule_ptx)
endif()

ferrule_fuzzer(ptx ptx_round_trip ptx.dict 6000 seeds/*.ptx)

if(NOT FERRULE_FUZZERS)
  add_executable(ptx_parser_tests ptx_parser_test.cpp)
  target_link_libraries(ptx_parser_tests PRIVATE ptx_round_trip GTest::gmock GTest::gtest_main)
  add_test(NAME ptx_parser_tests COMMAND ptx_parser_tests --gtest_brief=1)

  add_executable(verifier_tests verifier_test.cpp)
  target_link_libraries(verifier_tests PRIVATE ferrule_frontends GTest::gmock GTest::gtest_main)
  add_test(NAME verifier_tests COMMAND verifier_tests --gtest_brief=1)
endif()
