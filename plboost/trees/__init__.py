"""Trees as arrays, the booster that holds them, and the model file."""
