# Chooses clang-cl as the compiler, since Microsoft's own has no vector extensions. It is looked for
# on PATH, in LLVM's folder and in each Visual Studio, newest first.

cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST folders)
list(APPEND folders "$ENV{ProgramFiles}/LLVM/bin")

set(installer "$ENV{ProgramFiles\(x86\)}/Microsoft Visual Studio/Installer")
execute_process(
  COMMAND "${installer}/vswhere.exe" -products * -prerelease -sort -utf8 -property installationPath
  OUTPUT_VARIABLE studios ENCODING UTF-8 OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
string(REGEX REPLACE "[\r\n]+" ";" studios "${studios}")
if("$ENV{PROCESSOR_ARCHITECTURE}" STREQUAL ARM64)
  list(TRANSFORM studios APPEND /VC/Tools/Llvm/ARM64/bin)
else()
  list(TRANSFORM studios APPEND /VC/Tools/Llvm/x64/bin)
endif()

# One will do only if it finds Microsoft's C++ library, and is new enough for that library.
set(probe "${CMAKE_CURRENT_BINARY_DIR}/probe.cc")
file(WRITE "${probe}" "#include <vector>\n")
foreach(folder IN LISTS folders studios)
  string(REPLACE "\\" "/" folder "${folder}")
  execute_process(COMMAND "${folder}/clang-cl.exe" /Zs -- "${probe}"
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(status EQUAL 0)
    set(CMAKE_CXX_COMPILER "${folder}/clang-cl.exe" CACHE FILEPATH "The C++ compiler")
    # Outside a developer prompt, Microsoft's tools for resources and manifests are not on PATH.
    find_program(CMAKE_RC_COMPILER NAMES rc llvm-rc HINTS "${folder}")
    set(CMAKE_EXE_LINKER_FLAGS_INIT /MANIFEST:NO)
    set(CMAKE_MODULE_LINKER_FLAGS_INIT /MANIFEST:NO)
    return()
  endif()
endforeach()

message(FATAL_ERROR "The kernels need clang-cl: install Visual Studio's Build Tools with "
  "\"Desktop development with C++\" and \"C++ Clang tools for Windows\".")
