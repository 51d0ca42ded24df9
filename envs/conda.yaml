# For `snakemake --sdm conda`: Python from conda-forge, and what the steps use at the versions of
# requirements.txt, so that both environments give the same cache keys. Snakemake copies this file
# elsewhere before it uses it, so it cannot refer to that one; a test keeps the two in step.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - charset-normalizer==3.5.3
      - cloudpickle==3.1.3
      - coremltools==9.0
      - diffusers==0.43.0
      - gguf==0.19.0
      - gliformer==0.1.3
      - gliner==0.2.29
      - huggingface-hub==1.33.0
      - jinja2==3.1.6
      - jiwer==4.0.0
      - laya==0.4.15
      - matplotlib==3.11.2
      - ml-dtypes==0.6.0
      - mlx==0.32.5
      - mlx-cpu==0.32.5; sys_platform == 'linux'
      - mlx-lm==0.32.2
      - msgspec==0.23.0
      - numpy==2.3.5
      - onnx==1.24.0
      - onnx-ir==1.2.0
      - onnxruntime==1.32.0
      - onnxruntime-ep-mlx==0.31.0; sys_platform == 'darwin'
      - onnxscript==0.7.2
      - openpyxl==3.1.5
      - pillow==13.0.0
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - safetensors==0.8.0
      - scipy==1.17.1
      - sentencepiece==0.2.3
      - soundfile==0.14.0
      - soxr==1.2.0
      - tokenizers==0.23.3
      - torch==2.13.0
      - transformers==5.16.1
      - wrapt==2.5.2
