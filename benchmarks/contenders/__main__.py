"""Calls MODULE.FUNCTION with JSON arguments, and writes its value or its error to a file as JSON."""

import importlib
import json
import sys
import traceback
from pathlib import Path

if __name__ == "__main__":
    target, arguments, result = sys.argv[1:]
    module, function = target.split(".")
    try:
        call = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)
        outcome = {"value": call(**json.loads(arguments))}
    except Exception as error:
        traceback.print_exc()
        outcome = {"error": f"{type(error).__name__}: {error}".strip().splitlines()[-1]}
    Path(result).write_text(json.dumps(outcome))
