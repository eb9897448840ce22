"""The reference front-end: the far end of the serial cable, and the radios that it drives."""
