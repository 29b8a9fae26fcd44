//! Reads and validates the headers of safetensors checkpoints.
