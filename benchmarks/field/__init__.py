"""The comparison with other loaders: its data, its contenders, its tables and its chart."""
