"""The code that is timed. Each call runs in a fresh process, and petastorm's in petastorm's environment."""
