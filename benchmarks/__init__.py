"""Side-by-side benchmarks: python build.py bench. See docs/benchmarks.md."""
