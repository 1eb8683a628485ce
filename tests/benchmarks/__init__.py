"""The benchmarks: one module for each group of targets, beside the programs that it runs."""
