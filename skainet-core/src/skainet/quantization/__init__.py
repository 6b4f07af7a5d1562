"""The quantiser of `convert`: calibration, each matrix's measured effect, the choice of types."""
