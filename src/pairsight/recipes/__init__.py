"""Recipes: their schema, how one is resolved, and the built-in TOML files."""
