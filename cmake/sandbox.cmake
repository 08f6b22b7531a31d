# This is preloaded into other people's programs, so it shares no C++ symbol with them.
get_filename_component(sandbox_folder ${CMAKE_CURRENT_LIST_DIR}/../sandbox ABSOLUTE)
file(GLOB sandbox_sources CONFIGURE_DEPENDS ${sandbox_folder}/*.cpp)
add_library(ddplint_sandbox MODULE ${sandbox_sources})
set_target_properties(ddplint_sandbox PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Optimised in every kind of build, since its `dlopen` has to end in a jump.
target_compile_options(ddplint_sandbox PRIVATE -O2 -U_FORTIFY_SOURCE -ftls-model=initial-exec)
target_link_libraries(ddplint_sandbox PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(ddplint_sandbox PRIVATE -static-libstdc++ -static-libgcc
                    -Wl,--version-script=${sandbox_folder}/symbols.map)
if(SKBUILD)
  install(TARGETS ddplint_sandbox LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/lib/ddplint)
else()
  install(TARGETS ddplint_sandbox LIBRARY DESTINATION lib/ddplint)
endif()
