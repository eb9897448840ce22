"""The near end of the serial cable: blocking drivers for a front-end."""
