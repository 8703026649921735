"""The recipe, the pipeline and its folder, sweeps, the ms-swift back end and the small model."""
