"""What the relation head sees of objects and pairs."""
