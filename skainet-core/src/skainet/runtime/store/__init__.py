"""The prefix store: KV pages and recurrent states on disk, for later processes to reuse."""
