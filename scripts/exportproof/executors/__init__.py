"""Our own graph executors, which run Core ML packages and MLX on any machine."""
