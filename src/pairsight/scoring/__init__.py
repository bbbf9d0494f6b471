"""From a method's embeddings to scores, feasibility and calibrated probabilities."""
