#!/usr/bin/env python3
import inspect
import pathlib
import sys

print(pathlib.Path(__file__).resolve().name, pathlib.Path(sys.argv[0]).name)
print(inspect.getsource(sys.modules["__main__"]))
