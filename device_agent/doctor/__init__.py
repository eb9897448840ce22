"""`omuaa doctor`: finds what keeps a device out of its fleet."""
