"""What a caller passes, made into one form: predictions, labels and weights."""
