"""The HTTP server: one core, and a thin dialect for each protocol.

app -> dialects -> generation, embedding -> service -> models
"""
