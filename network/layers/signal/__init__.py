"""Signal processing layers: Fourier transforms and audio features."""
