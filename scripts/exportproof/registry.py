"""The tables of tasks, formats and runtimes. A new one is its own modules and one entry here.

No key covers this file: a step's key covers the entries that it uses, and no others.
"""

from exportproof.parts import FormatEntry, Option, RuntimeEntry, TaskEntry

NEW_TOKENS = Option("count", is_exported=False)
TASKS = {
    "ctc": TaskEntry(
        "tasks.ctc",
        ("jiwer", "sentencepiece", "soundfile", "soxr"),
        name="Ctc",
        options={
            "sentencepiece": Option("file"),
            "blank_id": Option("index"),
            "piece_offset": Option("integer"),
        },
        cases=("clips.csv", "the columns `audio` and `label`, or a folder of audio"),
        length=(48_000, "samples"),
    ),
    "text-classification": TaskEntry(
        "tasks.text_classification",
        name="TextClassification",
        cases=("texts.csv", "the columns `text` and `label`"),
        length=(128, "tokens"),
    ),
    "token-classification": TaskEntry(
        "tasks.token_classification",
        name="TokenClassification",
        cases=("sentences.jsonl", "an object a line, with `text`, or `tokens` and `ner_tags`"),
        length=(128, "tokens"),
    ),
    "question-answering": TaskEntry(
        "tasks.question_answering",
        name="QuestionAnswering",
        cases=("questions.jsonl", "an object a line, with `question`, `context` and `answers`"),
        length=(384, "tokens"),
    ),
    "ranking": TaskEntry(
        "tasks.ranking",
        name="Ranking",
        cases=("pairs.csv", "the columns `query`, `passage` and `label`"),
        length=(128, "tokens"),
    ),
    "decision": TaskEntry(
        "tasks.decision.task",
        name="Decision",
        limits={"max_probability_error": 0.01},
        options={"slots": Option("count")},
        cases=("cases.jsonl", "an object a line, with `state` and `questions`"),
    ),
    "label-scoring": TaskEntry(
        "tasks.label_scoring.task",
        name="LabelScoring",
        options={"slots": Option("count")},
        cases=("cases.jsonl", "an object a line, with `text` and `labels`"),
    ),
    "tensors": TaskEntry("tasks.tensors", name="Tensors"),
    "embedding": TaskEntry(
        "tasks.embedding",
        name="Embedding",
        cases=("sentences.txt", "a text a line"),
        length=(128, "tokens"),
    ),
    "image-classification": TaskEntry(
        "tasks.image_classification",
        name="ImageClassification",
        cases=("images/", "a folder, or a table with `image` and `label`"),
    ),
    "image-embedding": TaskEntry(
        "tasks.image_embedding", name="ImageEmbedding", cases=("images/", "a folder of pictures")
    ),
    "denoiser": TaskEntry("tasks.denoiser", name="Denoiser", length=(64, "latent pixels a side")),
    "text-generation": TaskEntry(
        "tasks.generation.text",
        ("tokenizers",),
        name="TextGeneration",
        options={"max_new_tokens": NEW_TOKENS},
        generates=True,
        cases=("prompts.jsonl", "an object a line, with `text` or chat `messages`"),
    ),
    "speech-to-text": TaskEntry(
        "tasks.generation.speech",
        ("jiwer", "soundfile", "soxr", "tokenizers"),
        name="SpeechToText",
        options={"max_new_tokens": NEW_TOKENS},
        generates=True,
        cases=("clips.csv", "the columns `audio` and `label`, or a folder of audio"),
    ),
}

FORMATS = {
    "onnx": FormatEntry(
        "formats.onnx",
        ("onnx", "onnx-ir", "onnxscript"),
        suffixes=(".onnx",),
        precisions=("fp32", "fp16", "int8", "int4"),
        imports=(
            "torch._dynamo",
            "torch.onnx._internal.exporter._core",
            "onnxscript.optimizer",
            "onnxscript.function_libs.torch_lib.ops",
            "torch.export._trace",
        ),
        forecasts=True,
        runtime="onnxruntime",
        cache="inputs",
        keeps_fp32=("fp16", "int8", "int4"),
        repair="exporting.onnx_search.exporting",
        unsearched=("fp16",),  # onnxruntime's CPU computes it in FP32, so a trial would show little
    ),
    "coreml": FormatEntry(
        "formats.coreml",
        ("coremltools",),
        suffixes=(".mlpackage", ".mlmodelc"),
        precisions=("fp32", "fp16", "int8", "int4", "palette4", "palette6", "palette8"),
        is_folder=True,
        imports=("coremltools",),
        forecasts=True,
        runtime="coreml-emulated",
        cache="state",
        keeps_fp32=("fp16", "int8", "int4", "palette4", "palette6", "palette8"),
        repair="exporting.repair.exporting",
    ),
    "gguf": FormatEntry(
        "formats.gguf", ("gguf",), suffixes=(".gguf",), precisions=("fp16", "q8_0"), graph="onnx"
    ),
    "mlx": FormatEntry(
        "formats.mlx",
        ("mlx-lm", "mlx"),
        suffixes=(".mlx",),
        precisions=("fp16", "bf16", "fp32", "int8", "int4"),
        is_folder=True,
        runtime="mlx-lm",
        cache="own",
        keeps_fp32=("int8", "int4"),
    ),
}

THREADS = Option("count", 1, sweep="t")
DTYPE = Option(("float32", "float16"), "float32")
RUNTIMES = {
    "torch": RuntimeEntry(
        "backends.torch",
        ("torch", "transformers", "tokenizers"),
        formats=("checkpoint", "gguf"),
        imports=("torch",),
        options={"threads": THREADS, "device": Option(("cpu", "mps"), "cpu"), "dtype": DTYPE},
        needs="source",
    ),
    "onnxruntime": RuntimeEntry(
        "backends.onnxruntime",
        ("onnxruntime", "onnxruntime-openvino", "onnxruntime-ep-mlx"),
        formats=("onnx",),
        imports=("onnxruntime",),
        options={
            "threads": THREADS,
            "inter_op_threads": Option("count", 1),
            "provider": Option(("cpu", "mlx", "coreml", "openvino"), "cpu"),
            "min_placement": Option("share", 0.0),
        },
        tracer="diagnose.tracers.onnxruntime",
        has_optimiser=True,
        has_profiler=True,
    ),
    "mlx": RuntimeEntry(
        "backends.mlx",
        ("mlx", "onnx", "scipy"),
        formats=("onnx", "gguf"),
        imports=("mlx", "onnx"),
        options={"threads": THREADS, "dtype": DTYPE},
        environment="backends.mlx_environment",
        tracer="diagnose.tracers.mlx",
        method="MLX rows ran exportproof's lowering of the ONNX graph to MLX operations.",
    ),
    "mlx-lm": RuntimeEntry(
        "backends.mlx_lm",
        ("mlx-lm", "mlx", "scipy"),
        formats=("mlx",),
        imports=("mlx", "mlx_lm"),
        unused=("mlx_lm.generate", "mlx_lm.tokenizer_utils", "huggingface_hub"),
        options={"threads": THREADS, "products": Option(("auto", "native"), "auto")},
        environment="backends.mlx_environment",
        method="Rows on mlx-lm ran the saved folder in that library's own model and cache. In any "
        "that is marked emulated, linear layers multiplied in FP32 and rounded to the model's "
        "type, and nothing was timed.",
    ),
    "coreml": RuntimeEntry(
        "backends.coreml",
        ("coremltools",),
        formats=("coreml",),
        imports=("coremltools",),
        options={"compute_units": Option(("cpu", "cpu_and_gpu", "cpu_and_ne", "all"), "all", "")},
        system="Darwin",
        screened_by="coreml-emulated",
        tracer="diagnose.tracers.emulator",
    ),
    "coreml-emulated": RuntimeEntry(
        "backends.coreml_emulated",
        ("coremltools", "torch"),
        formats=("coreml",),
        imports=("coremltools", "torch"),
        unused=("transformers", "coremltools.optimize.torch"),
        options={"compute_units": Option(("cpu", "cpu_and_gpu", "cpu_and_ne"), "cpu_and_gpu", "")},
        tracer="diagnose.tracers.emulator",
        method="Core ML rows marked emulated ran the saved package op by op in PyTorch; they are "
        "no measurement of Apple's hardware, and were not timed.",
    ),
    "python": RuntimeEntry(
        "backends.python", formats=("python",), needs="checkpoint", environment="backends.mlx_blas"
    ),
}


def format_of(path: object) -> str:
    """By its suffix. Empty if it has none of theirs."""
    name = str(path).rstrip("/").lower()
    return next((key for key, entry in FORMATS.items() if name.endswith(entry.suffixes)), "")
