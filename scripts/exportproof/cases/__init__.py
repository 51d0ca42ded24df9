"""Users' files, read into cases. Only `audio`, `images` and `tensors` go beyond the stdlib."""
