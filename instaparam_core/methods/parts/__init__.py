"""What methods are built from: learners around a backbone, a buffer, augmentation, EWC, an optimiser."""
