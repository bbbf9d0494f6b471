"""Faster ways than plain PyTorch to run a transformer's frozen blocks on a processor."""
