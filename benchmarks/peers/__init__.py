"""SKaiNET against other CPU runtimes. Run it through benchmarks/speed.py."""
