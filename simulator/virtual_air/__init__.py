"""Emulated radios that add time-domain waveforms, behind the reference front-end."""
