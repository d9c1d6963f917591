"""The interfaces of onert and LiteRT, as thin layers over `Session`."""
