"""Source configs, file patterns and label encodings."""
