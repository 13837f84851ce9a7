"""A run: its decisions, its folder, and the migration of earlier formats."""
