"""The image, the CDI spec, the task prolog and the chart. `scripts/test-cluster` runs these."""
