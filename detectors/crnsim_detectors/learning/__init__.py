"""Features and labelled examples, which the classical and the neural detectors share."""
