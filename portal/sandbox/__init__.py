"""The local stack behind the demo, the tests and the benchmark.

Everything in it is the real program, except the GPU nodes.
"""
