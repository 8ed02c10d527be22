"""Kernels, threads, arrays, hashing and progress bars."""
