"""Users' files, read into cases. Only `audio`, `images` and `tensors` need numpy."""
