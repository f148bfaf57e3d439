// How softmax.tile.cpp and rms_norm.tile.cpp divide a matrix among programs.
#pragma once

#include <ferrule/tile.hpp>

/// A program takes as many short rows as make about 8 KB.
template <class T> constexpr int rows_for(int width) {
  const int rows = 8192 / int(sizeof(T)) / width;
  return rows >= 32 ? rows : clamp(rows, 1, 8);
}

template <class T, int Width> using ShortRows = Partition<T, rows_for<T>(Width), Width>;
/// For rows that do not fit a program's registers.
template <class T> using LongRow = Partition<T, 1, whole>;

/// A kernel has a variant for each of these, and a launch takes the first that its rows fit.
#define FOR_EACH_WIDTH(VARIANT, T)                                                                                     \
  VARIANT(T, 128)                                                                                                      \
  VARIANT(T, 256)                                                                                                      \
  VARIANT(T, 512)                                                                                                      \
  VARIANT(T, 1024) VARIANT(T, 2048) VARIANT(T, 4096) VARIANT(T, 8192) VARIANT(T, 16384) VARIANT(T, 32768)
