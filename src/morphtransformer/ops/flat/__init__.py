"""The maximum or minimum over a fixed footprint, and its back ends."""
