"""What the server shows of a run: over HTTP, to Prometheus, and in a terminal."""
