# A C++ program with two exports, which the build makes from kernels.py:
#
#   cmake -S examples/from_cmake -B build/example && cmake --build build/example && build/example/sampler
#
# To build where pysuper is not installed, commit the exported files and drop the custom command.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "The kernels also run on later GPUs")
project(sampler LANGUAGES CXX CUDA)

find_package(Python REQUIRED)
find_package(CUDAToolkit REQUIRED)

# Makes the library `function`, whose header is `function`.h. The other arguments go to `pysuper search`.
function(add_export function)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels.py)
  add_custom_command(
    OUTPUT ${function}.cu ${function}.h
    COMMAND Python::Interpreter -m pysuper search ${source}:${function} --target a100 --out . ${ARGN}
    DEPENDS ${source}
    VERBATIM)
  add_library(${function} STATIC ${function}.cu)
  target_compile_features(${function} PRIVATE cuda_std_17)
  target_include_directories(${function} PUBLIC ${CMAKE_CURRENT_BINARY_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endfunction()

add_export(penalized --input logits=float32:8x1000 --input seen=float32:8x1000)
add_export(probabilities --input logits=float32:8x1000)

add_executable(sampler main.cpp)
target_compile_features(sampler PRIVATE cxx_std_17)
target_link_libraries(sampler PRIVATE penalized probabilities)
