"""Newton's method for a stack of functions. It knows no statistics."""
