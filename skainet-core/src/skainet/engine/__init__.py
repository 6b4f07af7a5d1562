"""From requests to tokens: scheduling, sampling, stopping, speculation and constraints."""
