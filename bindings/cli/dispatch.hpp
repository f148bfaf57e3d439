// The whole `ferrule` command. It lives in the library that holds LLVM, so that an installation has one copy of that.
#pragma once

/// Returns 0: done. 1: the input or the launch was refused, or the kernel faulted. 2: usage or environment.
extern "C" [[gnu::visibility("default")]] int ferrule_main(int count, char** words);
