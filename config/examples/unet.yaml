# Stable Diffusion UNets: SD 1.5, LCM, SDXL base or refiner. See docs/tasks/denoiser.md.
# It needs your folders stable-diffusion/ and unets/ beside this file. Delete a model that you lack.
models:
  # Export from a diffusers checkpoint (a folder or a Hub id), and compare noise_pred with it.
  exported:
    source: ./stable-diffusion
    task: denoiser
    length: 64  # the latent's side, for images of 512 pixels
    artifacts:
      onnx: {format: onnx}
      coreml-fp16: {format: coreml, precision: fp16}
      # converted: {path: unets/sd15.mlmodelc, precision: fp16}
    pipelines:
      image: {steps: 20}

  # Every .mlpackage, .mlmodelc and .onnx in a folder. With no source they are run and timed, and
  # are `unchecked`: nothing says what the right answer is.
  converted:
    task: denoiser
    artifacts: unets/
    pipelines:
      image: {steps: 20}

backends:
  - torch
  - onnxruntime
  - {runtime: coreml, compute_units: [cpu_and_gpu, cpu_and_ne, all]}  # a row for each
  - coreml-emulated
