# cpack runs this on the installed files, before it packs them.
set(scripts ${CMAKE_CURRENT_LIST_DIR}/../deploy/packaging)
set(root ${CPACK_TEMPORARY_DIRECTORY})
cmake_path(SET prefix NORMALIZE ${root}/${CPACK_PACKAGING_INSTALL_PREFIX})
set(licences ${prefix}/share/doc/hone/licences)

# Sets `output` to the lines that a command prints.
function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" text "${text}")
  set(output ${text} PARENT_SCOPE)
endfunction()

set(bundled)
if(CPACK_GENERATOR STREQUAL DEB)
  file(GLOB programs ${prefix}/bin/* ${prefix}/libexec/hone/*)
  run(${scripts}/debian-depends ${programs})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates, ${output}")
  # Where this machine keeps NVIDIA's libraries says nothing of where another does.
  run(patchelf --remove-rpath ${programs})
  file(COPY ${prefix}/share/hone/server.yaml ${prefix}/share/hone/worker.yaml DESTINATION ${root}/etc/hone)
  file(RENAME ${prefix}/share/doc/hone/LICENSE ${prefix}/share/doc/hone/copyright)
  file(CREATE_LINK copyright ${prefix}/share/doc/hone/LICENSE SYMBOLIC)
else()
  run(${scripts}/bundle-libraries ${prefix})
  set(bundled ${output})
endif()

run(${scripts}/copy-licences ${licences} ${CPACK_HONE_COMPILED_IN} ${bundled})
if(CPACK_HONE_CUDNN_FRONTEND)
  # Its licence is the comment that its headers begin with.
  file(READ ${CPACK_HONE_CUDNN_FRONTEND}/cudnn_frontend.h header)
  string(REGEX REPLACE "\\*/.*" "*/\n" notice "${header}")
  file(WRITE ${licences}/cudnn-frontend "${notice}")
  file(APPEND ${licences}/README "\nhone-trainer-cuda also holds NVIDIA's cuDNN frontend (see cudnn-frontend), and NVIDIA's "
    "static CUDA runtime,\nunder the CUDA Toolkit's licence agreement.\n")
endif()

# Whatever the umask of the user who packs, everybody may read the package's files.
run(chmod -R u=rwX,go=rX ${root})
