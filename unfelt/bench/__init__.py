"""Times Unfelt from outside, as whole processes."""
