"""The run folder: its files, its formats and their migrations."""
