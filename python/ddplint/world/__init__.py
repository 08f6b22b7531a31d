"""Where a rank runs: its launch, its groups and its devices, simulated or real."""
