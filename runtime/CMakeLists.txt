# Builds the runtime alone, for a machine that lacks the analyzer's libraries.
cmake_minimum_required(VERSION 3.22)
project(ddplint_runtime LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
include(${CMAKE_CURRENT_LIST_DIR}/../cmake/runtime.cmake)
