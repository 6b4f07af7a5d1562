"""`Model.embed` and `Model.rerank`."""
