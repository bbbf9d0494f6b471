"""The one training loop, with model selection and resuming."""
