"""Field kinds and the codecs of their cells. Imports nothing else of the package."""
