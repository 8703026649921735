"""Training on a remote MinT or Tinker server. Games are played here; no torch is needed."""
