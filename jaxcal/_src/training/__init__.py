"""State that lives in a training loop."""
