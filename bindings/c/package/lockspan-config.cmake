# Defines lockspan::lockspan, the shared library, and lockspan::static.
if(NOT TARGET lockspan::lockspan)
  get_filename_component(_lockspan_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

  add_library(lockspan::lockspan SHARED IMPORTED)
  set_target_properties(lockspan::lockspan PROPERTIES
    IMPORTED_LOCATION "${_lockspan_prefix}/lib/@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_lockspan_prefix}/include")

  add_library(lockspan::static STATIC IMPORTED)
  set_target_properties(lockspan::static PROPERTIES
    IMPORTED_LOCATION "${_lockspan_prefix}/lib/liblockspan.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_lockspan_prefix}/include"
    INTERFACE_LINK_LIBRARIES "@SYSTEM_LIBRARIES@")

  unset(_lockspan_prefix)
endif()
