"""The kinds of problem. Each plans its runs, feeds and scores them, and has a classifier."""
