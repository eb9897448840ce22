"""The process on each Pi."""
