"""The max-plus operator and its back ends."""
