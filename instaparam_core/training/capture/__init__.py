"""Replays a learner's `observe` as a CUDA graph, once it has shown that every step would do the same.

A graph repeats the kernels that one step launched, and runs none of its Python. That is right if the step
reads nothing back from the GPU and changes nothing in Python, since the next one then takes the same course.
"""
