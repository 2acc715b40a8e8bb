"""What methods are built from: a learner around a backbone, a buffer, augmentation, EWC, an optimiser."""
