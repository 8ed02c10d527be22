"""Growing one tree: histograms, the split scan, the frontier and routing."""
