"""Every pairing of some players on the same deals, and who is strongest."""
