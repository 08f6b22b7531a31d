# Builds the preloaded library alone, for a machine that lacks the analyzer's libraries.
cmake_minimum_required(VERSION 3.22)
project(ddplint_sandbox LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(Threads REQUIRED)
include(../cmake/sandbox.cmake)
