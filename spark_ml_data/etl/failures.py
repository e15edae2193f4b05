"""Carrying an error from an executor to the caller as itself, without Spark's wrapping and the Java stack."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

_MARK = "spark_ml_data reports "
_TYPES = {"ValueError": ValueError, "OSError": OSError}


@contextmanager
def reported() -> Iterator[None]:
    """On an executor. Only an exception's text crosses the JVM, so the text says what to raise."""
    try:
        yield
    except (ValueError, OSError) as error:
        kind = "OSError" if isinstance(error, OSError) else "ValueError"
        raise RuntimeError(_MARK + json.dumps([kind, str(error)])) from None


@contextmanager
def unwrapped() -> Iterator[None]:
    """On the driver, around a Spark action."""
    try:
        yield
    except Exception as error:
        text = str(error)
        if found := re.search(rf"{_MARK}(\[.*\])", text):
            kind, message = json.loads(found[1])
            raise _TYPES[kind](message) from None
        if found := re.search(r"ModuleNotFoundError: No module named '([\w.]+)'", text):
            raise ModuleNotFoundError(
                f"the executors' Python has no module {found[1]!r}. Install spark-ml-data's dependencies there, "
                "or point PYSPARK_PYTHON at a Python that has them.",
                name=found[1],
            ) from None
        raise
