"""The core's device interface for CUDA: the driver, streams, memory, kernels and moves.

It may import `bridge.core` alone, and names no framework.
"""
