"""Speculative decoding: the drafters, and the policy that chooses among their drafts."""
