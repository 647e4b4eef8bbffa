# find_package(plait) gives these targets:
#
#   plait::plait   the library, for C++20 or for C
#   plait::tool    the `plait` program

if(TARGET plait::plait)
  return()
endif()

get_filename_component(_plait_root "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_plait_root "${_plait_root}/../../.." ABSOLUTE)

add_library(plait::plait SHARED IMPORTED)
set_target_properties(plait::plait PROPERTIES
  IMPORTED_LOCATION "${_plait_root}/lib/libplait.so"
  IMPORTED_SONAME libplait.so
  INTERFACE_INCLUDE_DIRECTORIES "${_plait_root}/include")
# CMake refuses this in a project that has no C++ compiler.
if(CMAKE_CXX_COMPILER_LOADED)
  set_target_properties(plait::plait PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()

add_executable(plait::tool IMPORTED)
set_target_properties(plait::tool PROPERTIES IMPORTED_LOCATION "${_plait_root}/bin/plait")

unset(_plait_root)
