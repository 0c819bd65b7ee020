cmake_minimum_required(VERSION 3.13)
project(spend CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(rlimit 0.1 REQUIRED)

add_executable(spend spend.cpp)
target_link_libraries(spend PRIVATE rlimit::rlimit)

add_executable(spend-static spend.cpp)
target_link_libraries(spend-static PRIVATE rlimit::static)
