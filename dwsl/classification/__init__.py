"""From weak class labels to a classifier, and an honest account of it."""
