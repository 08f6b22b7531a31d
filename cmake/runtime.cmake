# The libraries that `ddplint verify` loads into its ranks: one for the CPU, and one for CUDA and
# NCCL where both are found. DDPLINT_CUDA=ON insists on the second, and NCCL_ROOT says where NCCL is.
set(DDPLINT_CUDA AUTO CACHE STRING "Build the CUDA runtime: AUTO, ON or OFF")
get_filename_component(repository ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)

function(configure_runtime target)
  target_include_directories(${target} PUBLIC ${repository}/runtime)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

function(add_runtime target)
  add_library(${target} MODULE ${ARGN} $<TARGET_OBJECTS:ddplint_runtime_core>)
  configure_runtime(${target})
  # It shares a process with torch, whose libstdc++ and CUDA runtime may be other versions.
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                      LINKER:--no-undefined LINKER:--gc-sections)
endfunction()

function(install_runtime target)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/lib/ddplint)
  else()
    install(TARGETS ${target} LIBRARY DESTINATION lib/ddplint)
  endif()
  if(TARGET ddplint)
    add_dependencies(ddplint ${target})
  endif()
endfunction()

file(GLOB runtime_sources CONFIGURE_DEPENDS ${repository}/runtime/*.cpp)
add_library(ddplint_runtime_core OBJECT ${runtime_sources})
configure_runtime(ddplint_runtime_core)
add_runtime(ddplint_runtime)
install_runtime(ddplint_runtime)

if(NOT DDPLINT_CUDA)
  return()
endif()
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit QUIET)
  set(nccl_hints ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
  # torch's own copy, from PyPI, has only the versioned name.
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
endif()
if(NOT (CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY))
  if(NOT DDPLINT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "DDPLINT_CUDA needs nvcc and NCCL. CUDACXX and NCCL_ROOT say where they are.")
  endif()
  message(STATUS "No nvcc or no NCCL: `ddplint verify` will run on Gloo only")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real) # Newer cards compile the PTX of the first.
endif()
enable_language(CUDA)

add_library(ddplint_runtime_gpu OBJECT ${repository}/runtime/gpu/communicator.cpp ${repository}/runtime/gpu/gpu_device.cpp)
configure_runtime(ddplint_runtime_gpu)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_includes)
set(gpu_includes ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS} ${cccl_includes})
target_include_directories(ddplint_runtime_gpu SYSTEM PRIVATE ${gpu_includes})

add_runtime(ddplint_runtime_cuda ${repository}/runtime/gpu/digest_kernel.cu $<TARGET_OBJECTS:ddplint_runtime_gpu>)
set_target_properties(ddplint_runtime_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
                      INSTALL_RPATH_USE_LINK_PATH ON COMPILE_OPTIONS "") # nvcc does not take g++'s warnings.
target_link_libraries(ddplint_runtime_cuda PRIVATE ${NCCL_LIBRARY})
install_runtime(ddplint_runtime_cuda)

if(DDPLINT_TESTS)
  # The same host code, over a stand-in for CUDA and NCCL.
  add_runtime(ddplint_runtime_stand_in ${repository}/tests/verify/stand_in.cpp $<TARGET_OBJECTS:ddplint_runtime_gpu>)
  target_include_directories(ddplint_runtime_stand_in SYSTEM PRIVATE ${gpu_includes})
endif()
