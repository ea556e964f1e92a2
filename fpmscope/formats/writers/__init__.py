"""Write captures and results in the formats of other programs."""
