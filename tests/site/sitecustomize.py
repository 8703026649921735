"""Python loads this in each process that a test starts. Most of those spend their time importing torch and ms-swift,
and a fifth of that goes to collecting garbage unless it is done less often."""

import gc

gc.set_threshold(100_000)
