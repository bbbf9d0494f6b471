"""Extracting a frozen backbone's features, and the cache that keeps them."""
