"""A config's folders as a store, with nothing converted."""

from spark_ml_data.stores.files.opening import open_files

__all__ = ["open_files"]
