"""petastorm_programs.py, with `spark_ml_data.` put into each import of petastorm."""

from pathlib import Path

_source = Path(__file__).with_name("petastorm_programs.py").read_text()
exec(_source.replace("\nfrom petastorm", "\nfrom spark_ml_data.petastorm"))
