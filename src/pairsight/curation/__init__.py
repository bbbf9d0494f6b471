"""Improving the labels: audit, suggestions, review and comparison."""
