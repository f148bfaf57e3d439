#include "bindings/cli/dispatch.hpp"

int main(int count, char** words) { return ferrule_main(count, words); }
