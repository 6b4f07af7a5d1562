cmake_minimum_required(VERSION 3.21)
if(CMAKE_HOST_WIN32 AND NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CXX})
  include(cmake/clang-cl.cmake)
endif()
project(skainet_backend_native LANGUAGES CXX)

set(SKAINET_BUILDS "" CACHE STRING "The builds of the kernels to compile; empty for all")
set(SKAINET_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The kernels need GCC 11 or clang 14, or later; on Windows, clang-cl.")
endif()

# The checks below would find neither architecture, and leave only the portable kernels.
list(LENGTH CMAKE_OSX_ARCHITECTURES n_architectures)
if(n_architectures GREATER 1)
  message(FATAL_ERROR "Build for one architecture at a time, as with ARCHFLAGS=\"-arch arm64\".")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(cpp ${CMAKE_CURRENT_BINARY_DIR})

# Contraction would let the compiler round a vector body and its tail differently.
set(kernel_flags -ffp-contract=off -fno-math-errno)
if(MSVC)  # clang-cl, which takes Microsoft's options, and clang's own after a prefix
  set(flag_prefix /clang:)
  add_compile_options(/W4 /Zc:twoPhase $<$<CONFIG:Release>:/clang:-O3>)
else()
  add_compile_options(-Wall -Wextra)
  list(APPEND kernel_flags -fno-exceptions)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # its own AVX-512 headers trip these warnings
  list(APPEND kernel_flags -Wno-maybe-uninitialized -Wno-uninitialized)
endif()

# Python for Windows comes without a C++ library, so the module holds its own.
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_link_options(-static)
  # Windows aligns a stack to 16 bytes, and GCC spills wider vectors to it as if it were more.
  list(APPEND kernel_flags -Wa,-muse-unaligned-vector-move)
endif()

if(SKAINET_SANITIZE)
  add_compile_options(-fsanitize=${SKAINET_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SKAINET_SANITIZE})
endif()

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  find_package(Python REQUIRED COMPONENTS Development.Module)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(bindings
  cpp/python/matmul_kernels.cc cpp/python/module.cc cpp/python/other_kernels.cc
  cpp/python/quantize_kernels.cc)
pybind11_add_module(_native NO_EXTRAS cpp/host/builds.cc cpp/host/pool.cc cpp/host/step.cc ${bindings})
# As one unit, since most of the time for each would go to pybind11's own code.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${bindings} PROPERTIES UNITY_GROUP bindings)
target_link_libraries(_native PRIVATE Threads::Threads)
if(APPLE)  # libc++ exports its templates, which dyld would merge with those of other libraries
  target_link_options(_native PRIVATE LINKER:-exported_symbol,_PyInit__native)
endif()
install(TARGETS _native LIBRARY DESTINATION skainet_backend_native)

include(CheckCXXSourceCompiles)
include(CheckCXXSymbolExists)

# Compiles the one kernel source for an instruction set, in a namespace of its own.
function(add_build name header)
  if(SKAINET_BUILDS AND NOT name IN_LIST SKAINET_BUILDS)
    return()
  endif()
  string(REPLACE "-" "_" space ${name})
  set(flags ${ARGN} ${kernel_flags})
  list(TRANSFORM flags PREPEND "${flag_prefix}")
  list(JOIN flags " " CMAKE_REQUIRED_FLAGS)
  set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR}/cpp)
  check_cxx_source_compiles("#include \"isa/${header}\"
    using namespace skainet::SKAINET_BUILD;
    Ints sum; Words x; int main() { sum = Dot<1>::add(sum, x, x); }" CAN_BUILD_${space})
  if(NOT CAN_BUILD_${space} AND NOT name STREQUAL portable)
    message(WARNING "This compiler or its assembler is too old for the ${name} kernels.")
    return()
  endif()
  add_library(${space} OBJECT
    cpp/kernels/matmul/matmul.cc cpp/kernels/matmul/prepare.cc cpp/kernels/attention.cc
    cpp/kernels/recurrent.cc cpp/kernels/rowwise.cc cpp/kernels/selection.cc cpp/kernels/table.cc
    cpp/kernels/quantize/quantize.cc)
  target_compile_definitions(${space} PRIVATE SKAINET_BUILD=${space} SKAINET_ISA_HEADER="isa/${header}")
  target_compile_options(${space} PRIVATE ${flags})
  target_link_libraries(_native PRIVATE ${space})
  set(listed "${listed}BUILD(${space}, \"${name}\")\n" PARENT_SCOPE)
endfunction()

# Fastest first.
check_cxx_symbol_exists(__x86_64__ "" IS_X86)
check_cxx_symbol_exists(__aarch64__ "" IS_ARM)
if(IS_X86)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni)
  add_build(avx512-bf16 avx512.h ${avx512} -mavx512bf16)
  add_build(avx512-vnni avx512.h ${avx512})
  add_build(avx2-vnni avx2.h ${avx2} -mavxvnni)
  add_build(avx2-fma avx2.h ${avx2})
elseif(IS_ARM)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # its first scheduling pass spills register tiles
    list(APPEND kernel_flags -fno-schedule-insns)
  endif()
  add_build(neon-i8mm neon.h -march=armv8.2-a+dotprod+i8mm)
  add_build(neon-dotprod neon.h -march=armv8.2-a+dotprod)
  if(NOT APPLE)  # every Mac has dot products
    add_build(neon-basic neon.h -march=armv8-a)
  endif()
endif()
add_build(portable portable.h)
file(CONFIGURE OUTPUT builds.inc CONTENT "${listed}")
