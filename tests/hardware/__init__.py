"""The hardware check: its steps, the programs that they run, and the bundle that holds them."""
