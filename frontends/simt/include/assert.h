// Replaces the C library's header, whose assert() would end the CUDA context.
#undef assert
#ifdef NDEBUG
#define assert(...) static_cast<void>(0)
#else
#define assert(...) ::ferrule::simt::clauses::affirm(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)
#endif
