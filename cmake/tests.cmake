# The C++ tests and the fuzzers. Both run a second build of the engine, under the address and
# undefined-behaviour sanitizers.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)

# Only what they call, since each folder adds seconds to every cold build.
set(sanitized_sources ${engine_sources} ${PROJECT_SOURCE_DIR}/runtime/ledger.cpp)
list(FILTER sanitized_sources EXCLUDE REGEX "/analyzer/(cache|picture|verify)/[^/]+$|/config/config.cpp$")
if(DDPLINT_FUZZERS)
  list(FILTER sanitized_sources EXCLUDE REGEX "/analyzer/(fix|torchscript)/[^/]+$")
else()
  list(APPEND sanitized_sources ${PROJECT_BINARY_DIR}/reader_sources.cpp)
endif()
add_library(ddplint_sanitized STATIC ${sanitized_sources})
unite_by_folder(ddplint_sanitized)
set_target_properties(ddplint_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # Linted once already.
target_include_directories(ddplint_sanitized PUBLIC analyzer tests ${PROJECT_SOURCE_DIR})
target_compile_definitions(ddplint_sanitized PUBLIC _GLIBCXX_ASSERTIONS)
target_compile_options(ddplint_sanitized PUBLIC ${sanitizers})
target_link_options(ddplint_sanitized PUBLIC ${sanitizers})
get_target_property(engine_libraries ddplint_engine LINK_LIBRARIES)
target_link_libraries(ddplint_sanitized PUBLIC ${engine_libraries})

if(DDPLINT_FUZZERS)
  target_compile_options(ddplint_sanitized PUBLIC -O1 -gline-tables-only -fsanitize=fuzzer-no-link)
  foreach(reader graph log pickled_dump json_dump baseline)
    add_executable(fuzz_${reader} tests/fuzz/main.cpp)
    string(REGEX REPLACE "^.*_" "" function ${reader}) # Both kinds of dump have one reader.
    target_compile_definitions(fuzz_${reader} PRIVATE READER=${function})
    target_link_libraries(fuzz_${reader} PRIVATE fuzz_readers -fsanitize=fuzzer)
  endforeach()
  add_library(fuzz_readers OBJECT tests/fuzz/readers.cpp)
  target_link_libraries(fuzz_readers PUBLIC ddplint_sanitized)
  add_library(fuzz_json_mutator OBJECT tests/fuzz/json_mutator.cpp)
  target_link_libraries(fuzz_json_mutator PRIVATE nlohmann_json::nlohmann_json)
  target_link_libraries(fuzz_graph PRIVATE fuzz_json_mutator)
  target_link_libraries(fuzz_json_dump PRIVATE fuzz_json_mutator)
  target_link_libraries(fuzz_baseline PRIVATE fuzz_json_mutator)
  return()
endif()

enable_testing()
require_package(GTest libgtest-dev)
# Compiling takes far longer than running, and the last two lines nearly halve it. What they drop are
# checks on every use of a pointer, most of which ASan repeats; the fuzzers keep them.
target_compile_options(ddplint_sanitized PUBLIC -O0 -fsanitize=float-cast-overflow
                       -fno-sanitize=vptr,null,alignment,pointer-overflow
                       $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*_test.cpp)
add_executable(ddplint_tests ${test_sources} ${PROJECT_SOURCE_DIR}/tests/fuzz/readers.cpp)
unite_by_folder(ddplint_tests)
target_compile_definitions(ddplint_tests PRIVATE DDPLINT_FIXTURES="${PROJECT_SOURCE_DIR}/fixtures")
target_link_libraries(ddplint_tests PRIVATE ddplint_sanitized GTest::gtest_main)
add_test(NAME engine COMMAND ddplint_tests)
