# `ddplint run` preloads this into other people's programs, so it shares no C++ symbol with them.
file(GLOB sandbox_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/sandbox/*.cpp)
add_library(ddplint_sandbox MODULE ${sandbox_sources})
set_target_properties(ddplint_sandbox PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(ddplint_sandbox PRIVATE -U_FORTIFY_SOURCE -ftls-model=initial-exec)
target_link_libraries(ddplint_sandbox PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(ddplint_sandbox PRIVATE -static-libstdc++ -static-libgcc
                    -Wl,--version-script=${PROJECT_SOURCE_DIR}/sandbox/symbols.map)
add_dependencies(ddplint ddplint_sandbox)
if(SKBUILD)
  install(TARGETS ddplint_sandbox LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/lib/ddplint)
else()
  install(TARGETS ddplint_sandbox LIBRARY DESTINATION lib/ddplint)
endif()
