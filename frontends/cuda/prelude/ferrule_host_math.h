// nvcc gives host code a global min and max. Host code is never run here, but it instantiates kernel templates, and
// so is worth parsing.
#pragma once

#include <type_traits>

template <class _A, class _B>
using __ferrule_common =
    typename std::enable_if<std::is_convertible<_A, double>::value && std::is_scalar<_A>::value &&
                                std::is_convertible<_B, double>::value && std::is_scalar<_B>::value,
                            decltype(_A() + _B())>::type;

template <class _A, class _B> __host__ __ferrule_common<_A, _B> min(_A __a, _B __b);
template <class _A, class _B> __host__ __ferrule_common<_A, _B> max(_A __a, _B __b);
