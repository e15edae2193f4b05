"""The errors that petastorm's users catch by name."""


class NoDataAvailableError(Exception):
    """There are too few rows to give each shard one."""


class PetastormMetadataError(Exception):
    """A folder has no petastorm schema."""
