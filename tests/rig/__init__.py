"""What the demo, the benchmarks and the hardware check share: building, running and reporting.

It uses only Python's standard library, since the machines with a GPU may have no network.
"""
