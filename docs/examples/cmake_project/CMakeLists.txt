cmake_minimum_required(VERSION 3.21)
project(Particles CXX)

find_package(Ferrule REQUIRED)
ferrule_add_module(particles step.simt.cpp drag.py energy.cu)

add_executable(simulate main.cpp)
target_link_libraries(simulate PRIVATE particles)
