"""Evidence for the verdict: held-out frames, Fourier ring correlation and local residuals."""
