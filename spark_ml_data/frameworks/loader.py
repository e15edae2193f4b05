"""The loader that users hold: the plain one, and its adapters to other frameworks."""

from collections.abc import Sequence
from typing import Any

from spark_ml_data.loader import loader


class Loader(loader.Loader):
    """This rank's batches. One `for` loop is one epoch, begun by its first `next()`."""

    def as_tf_dataset(self, strategy: Any = None) -> Any:
        """These batches as a `tf.data.Dataset`, or distributed under a strategy. See docs/recipes.md."""
        from spark_ml_data.frameworks.tensorflow import as_tf_dataset

        return as_tf_dataset(self, strategy)

    def as_dali_source(self, columns: Sequence[str], decode: bool = False) -> Any:
        """These batches as a source for DALI's `fn.external_source`. See docs/dali.md."""
        from spark_ml_data.frameworks.dali import as_dali_source

        return as_dali_source(self, columns, decode=decode)
