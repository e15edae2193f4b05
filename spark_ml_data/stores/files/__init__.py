"""A config's folders as a store, with nothing converted."""
