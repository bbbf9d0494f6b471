"""From a recipe and weights to scores, probabilities and rankings."""
