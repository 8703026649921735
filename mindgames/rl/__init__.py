"""The learner: from deals to samples, figures and alarms. It needs neither torch nor ms-swift."""
