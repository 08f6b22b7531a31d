"""Records what a script trains on and how it weighs it: samples, divisors, gathers and schedules."""
