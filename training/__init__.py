"""Recipes, batches, the optimiser and the loop."""
