"""The talk's experiments, and ours. Each draws one plot, or none, and returns Markdown."""
