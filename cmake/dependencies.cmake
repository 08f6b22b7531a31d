macro(require_package name debian_package)
  find_package(${name} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "${name} is missing. On Debian or Ubuntu: apt-get install ${debian_package}")
  endif()
endmacro()

require_package(CLI11 libcli11-dev)
require_package(nlohmann_json nlohmann-json3-dev)
find_package(Threads REQUIRED)

# As headers only: toml++'s CMake package would tie the command to its shared library.
find_path(TOML_INCLUDE toml++/toml.h)
if(NOT TOML_INCLUDE)
  message(FATAL_ERROR "toml++ is missing. On Debian or Ubuntu: apt-get install libtomlplusplus-dev")
endif()

# LLVM's own CMake package would also pull in z3 and libxml2, which ADT does not need.
find_program(LLVM_CONFIG NAMES llvm-config llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19
             llvm-config-18 llvm-config-17 llvm-config-16 llvm-config-15 llvm-config-14)
if(NOT LLVM_CONFIG)
  message(FATAL_ERROR "LLVM is missing. On Debian or Ubuntu: apt-get install llvm-dev")
endif()
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_include OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${LLVM_CONFIG} --libdir OUTPUT_VARIABLE llvm_lib OUTPUT_STRIP_TRAILING_WHITESPACE)
add_library(llvm_support INTERFACE)
target_include_directories(llvm_support SYSTEM INTERFACE ${llvm_include})
target_link_libraries(llvm_support INTERFACE ${llvm_lib}/libLLVMSupport.a ${llvm_lib}/libLLVMDemangle.a -Wl,--gc-sections)
# Before LLVM 19, its streams need libtinfo. The static one keeps the wheel free of it.
find_library(TINFO_LIBRARY NAMES libtinfo.a tinfo)
if(TINFO_LIBRARY)
  target_link_libraries(llvm_support INTERFACE ${TINFO_LIBRARY})
endif()
