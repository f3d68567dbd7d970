"""Volumes that carry their geometry, and the kernels that plugins share."""
