"""Calls MODULE.FUNCTION with JSON arguments, and writes its result to a file as JSON."""

import importlib
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    target, arguments, result = sys.argv[1:]
    module, function = target.split(".")
    call = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)
    Path(result).write_text(json.dumps(call(**json.loads(arguments))))
