"""Ties to training frameworks, each imported only when used."""
