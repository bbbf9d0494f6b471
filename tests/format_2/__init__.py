"""Runs in format 2, on the tiny models and photos of `released`."""
