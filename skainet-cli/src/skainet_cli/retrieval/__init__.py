"""The texts that `embed` and `rerank` read, and the files of vectors that `embed` writes."""
