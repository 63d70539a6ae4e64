"""From uncertain measurements to a self-tuned regressor with error bars."""
