"""Distances and dot products between many rows, for neighbours and kernels alike."""
