"""Thin scikit-learn classes that compose the rest of the library."""
