"""The OFDM modem: pure signal processing, which sees samples and nothing else."""
