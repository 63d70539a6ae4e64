"""Weak labels: their forms, and what each says about the truth."""
