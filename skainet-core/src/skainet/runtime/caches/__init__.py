"""KV pages and recurrent states: their sizes, their sharing and the prefix cache."""
