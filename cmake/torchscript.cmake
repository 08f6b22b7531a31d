# The archive reader is compiled on the user's machine, so the command carries its sources.
set(reader_path ${PROJECT_SOURCE_DIR}/analyzer/torchscript/reader/main.cpp)
set(probe_path ${PROJECT_SOURCE_DIR}/python/ddplint/torch_build.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${reader_path} ${probe_path})
file(READ ${reader_path} reader_source)
file(READ ${probe_path} probe_source)
file(CONFIGURE OUTPUT reader_sources.cpp @ONLY CONTENT [[
#include "torchscript/reader_sources.h"

const std::string_view ddplint::torchscript::kReaderSource = R"source(@reader_source@)source";
const std::string_view ddplint::torchscript::kProbeSource = R"source(@probe_source@)source";
]])
target_sources(ddplint_engine PRIVATE ${PROJECT_BINARY_DIR}/reader_sources.cpp)

# Never built: it gives clang-tidy and editors a compile command for the reader.
file(GLOB torch_headers ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch/include)
set(DDPLINT_TORCH_HEADERS "" CACHE PATH "torch's include folder, for linting; .venv's by default")
if(DDPLINT_TORCH_HEADERS)
  set(torch_headers ${DDPLINT_TORCH_HEADERS})
endif()
if(torch_headers)
  add_library(ddplint_reader OBJECT EXCLUDE_FROM_ALL ${reader_path})
  target_include_directories(ddplint_reader SYSTEM PRIVATE ${torch_headers} ${torch_headers}/torch/csrc/api/include)
endif()
