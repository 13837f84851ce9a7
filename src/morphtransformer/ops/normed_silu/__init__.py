"""Batch normalisation and SiLU, as one operator for channels-last float32 on a CPU. It makes half as many passes."""
