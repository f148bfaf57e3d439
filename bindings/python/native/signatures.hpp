// A kernel's contracts as plain Python values. _native.pyi gives their types.
#pragma once

#include "bindings/python/native/launcher.hpp"

namespace ferrule::python {

py::list list_parameters(const Launcher& launcher);

/// What each body says about shapes: its arrays, and the conditions under which it takes a launch.
py::list list_bodies(const Launcher& launcher);

} // namespace ferrule::python
