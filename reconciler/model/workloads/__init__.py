"""One adapter for each kind of workload: where its state is, and how to requeue it and end it."""
