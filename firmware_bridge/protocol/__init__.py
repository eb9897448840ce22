"""The serial protocol as bytes, with no I/O. docs/serial-protocol.md is its specification."""
