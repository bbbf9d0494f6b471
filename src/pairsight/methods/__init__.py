"""One file per method, behind one interface."""

from pairsight.methods.interface import Context, Embeddings, Method, Needs

__all__ = ["Context", "Embeddings", "Method", "Needs"]
