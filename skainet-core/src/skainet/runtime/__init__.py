"""Memory and execution: the plan, the slab, the caches, the compiled program and its traces."""
