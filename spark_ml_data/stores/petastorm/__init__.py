"""Datasets that petastorm wrote: their pickled schema, their cells, and a store over both."""
