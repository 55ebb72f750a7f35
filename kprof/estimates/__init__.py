"""What a good engine takes on a GPU that is not here: the model of an op, of a step, and of their errors."""
