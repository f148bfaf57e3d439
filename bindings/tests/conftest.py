"""The fixture that the tests of launches from Python share."""

import pytest

import ferrule
from python_kernels import linked


@pytest.fixture
def app() -> "ferrule.Module":
    return linked()
