"""Language models as folders that mlx-lm loads: config.json, safetensors and a tokenizer."""
