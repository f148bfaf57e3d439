/* Python's own main function, in a program that has the sanitizers' runtime, and so can load the extension. */
#include <Python.h>

/* Python and its packages do not free their memory at exit. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void) { return 1; }

int main(int count, char** arguments) { return Py_BytesMain(count, arguments); }
