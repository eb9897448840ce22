"""Many runs: a grid of configs, on local cores or a cluster, resumable, in one table."""
