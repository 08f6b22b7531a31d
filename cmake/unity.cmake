# Compiles each folder of a target as one file. Headers take most of the time to compile and to
# lint, so this is several times faster from cold. File-local names must differ within a folder.
function(unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DDPLINT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    get_filename_component(group ${folder} NAME)
    if(NOT folder STREQUAL PROJECT_BINARY_DIR)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
