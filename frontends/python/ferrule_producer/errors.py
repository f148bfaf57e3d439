"""Finds a producer's error in the user's file."""

import re
import traceback
from typing import Any

from ferrule_producer.wrappers import python_function


def explain(error: Exception, function: Any) -> tuple[int | None, str]:
    """The line of the function's file that is at fault, and why."""
    file = python_function(function).__code__.co_filename
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    named = re.search(rf'{re.escape(file)}(?:", line |:)(\d+)', str(error))
    return int(named[1]) if named else lines[-1] if lines else None, f"{type(error).__name__}: {error}"
