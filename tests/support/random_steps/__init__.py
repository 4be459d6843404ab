"""The ways in which a random graph grows.

A step takes the Growth, a value and its shape. It returns the new value, or None if it does not
fit that shape.
"""
