"""Models on the Hugging Face hub: their names, their download, and the cache that keeps them."""
