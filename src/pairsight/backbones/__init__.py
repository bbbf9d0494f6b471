"""Pretrained image and text towers, and the cache of their frozen outputs."""
