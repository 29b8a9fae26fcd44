"""What each tensor of a model takes once it is loaded."""
