"""Recording a cluster that any scheduler runs, as a trace that `simulate` replays."""
