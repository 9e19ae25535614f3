# Bundles the dashboard from the distribution's packages of React, Chart.js and yaml, and embeds it.
find_program(HONE_ESBUILD esbuild HINTS /usr/bin REQUIRED)
find_path(HONE_NODE_MODULES react/package.json PATHS /usr/share/nodejs /usr/lib/nodejs NO_DEFAULT_PATH REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*)
set(bundle ${CMAKE_CURRENT_BINARY_DIR}/app.js ${CMAKE_CURRENT_BINARY_DIR}/app.css)
add_custom_command(OUTPUT ${bundle} DEPENDS ${sources} COMMENT "Bundling the dashboard" VERBATIM
  COMMAND ${CMAKE_COMMAND} -E env NODE_PATH=${HONE_NODE_MODULES} ${HONE_ESBUILD} ${CMAKE_CURRENT_SOURCE_DIR}/src/main.tsx
    --bundle --minify --jsx=automatic --target=es2020 --define:process.env.NODE_ENV=\"production\" --log-level=warning
    --outfile=${CMAKE_CURRENT_BINARY_DIR}/app.js)

hone_library(hone_web NO_PCH)
target_sources(hone_web PRIVATE ${bundle})
target_compile_definitions(hone_web PRIVATE
  HONE_WEB_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}" HONE_WEB_BUILD="${CMAKE_CURRENT_BINARY_DIR}")
set_source_files_properties(pages.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  OBJECT_DEPENDS "${bundle};${CMAKE_CURRENT_SOURCE_DIR}/index.html;${CMAKE_CURRENT_SOURCE_DIR}/icon.svg")
