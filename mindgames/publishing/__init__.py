"""W&B and the Hugging Face Hub."""
