"""What every CPU kernel runs on: the compile cache, threads and vector registers."""
