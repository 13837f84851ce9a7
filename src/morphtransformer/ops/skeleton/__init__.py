"""The soft skeleton of the clDice loss, and its back ends."""
