"""Writing petastorm datasets."""
