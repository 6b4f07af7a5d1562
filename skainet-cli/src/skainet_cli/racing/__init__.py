"""What `skainet race` measures, and the report that it gives as JSON."""
