"""Public datasets as data: a preset and a root make a whole source."""

from spark_ml_data.sources.presets.expanding import expand_presets
from spark_ml_data.sources.presets.probing import finder

__all__ = ["expand_presets", "finder"]
