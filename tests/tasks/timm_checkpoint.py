"""Checks a tiny timm checkpoint, in a process of its own: `python -m tests.tasks.timm_checkpoint`.

Once transformers has found torchvision it uses it, so the other tests must never see it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch


def import_timm():
    sys.path.append(str(Path(sys.prefix, "oracles")))  # where envs/run puts it
    try:
        import torchvision  # noqa: F401
    except RuntimeError:
        # PyPI's torchvision wants CUDA for its compiled operators. timm calls none of them, and
        # the import needs only these two to be declared.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import timm

    return timm


def main(folder):
    timm = import_timm()
    from timm.models._hub import save_for_hf

    from exportproof.cases.images import read_image
    from exportproof.sources.inference import best_task
    from tests.tasks.direct import Trial, source_of

    found = {}
    for classes in (1000, 0):
        model = timm.create_model("test_resnet", num_classes=classes).eval()
        save_for_hf(model, folder / str(classes), safe_serialization=True)
        task = best_task(folder / str(classes))
        trial = Trial(source_of(folder / str(classes), task), probes=False)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        with torch.no_grad():
            own = model(transform(read_image(trial.source.task.cases()[0].image))[None])
        outputs = trial.reference(trial.cases[0])
        np.testing.assert_allclose(
            outputs["logits" if classes else "pooler_output"], own, atol=1e-5
        )
        found[task] = [*trial.fixture.warnings, *trial.judge()[0]]
        found |= {"first": names["0"]} if (names := trial.fixture.notes.get("labels")) else {}
    bare = source_of(folder / "1000").task
    found["tensors"] = bare.example(bare.cases()[0], None)["pixel_values"].shape
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
