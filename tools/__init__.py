"""The parts of build.py. They use the standard library only, since they run before anything is installed."""
