"""The adapter for Hugging Face's `Trainer`: loaders and models -> steps -> fit -> callback."""
