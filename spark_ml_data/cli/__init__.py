"""The spark-ml-data command."""
