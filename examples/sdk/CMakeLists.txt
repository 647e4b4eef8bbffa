# Builds against the SDK alone:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=SDK && cmake --build build
#   build/make_model model.plait && build/run_model model.plait
cmake_minimum_required(VERSION 3.16)
project(plait_example C CXX)

find_package(plait 0.1 REQUIRED)

add_executable(make_model make_model.cc)
target_link_libraries(make_model PRIVATE plait::plait)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE plait::plait)
