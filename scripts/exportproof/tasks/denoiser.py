"""`denoiser`: one step of a Stable Diffusion UNet. `noise_pred` must pass the numeric gates."""

import functools
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.errors import ExportproofError, describe
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import signal_rms
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis, Input
from exportproof.sources.optional_packages import require_extra
from exportproof.sources.pretrained import read_json, read_settings
from exportproof.sources.selection import variant_in
from exportproof.tasks import denoiser_inputs as unet
from exportproof.tasks.array_task import ArrayTask
from exportproof.tasks.denoiser_inputs import CONTEXT, Shapes
from exportproof.tasks.protocol import Encoded, Extras, arranged
from exportproof.tasks.seeded import Sizes, seeded_inputs

if TYPE_CHECKING:
    from torch import Tensor, nn

OUTPUT = "noise_pred"


class Denoiser(ArrayTask):
    outputs: ClassVar = {OUTPUT: OutputRule()}

    @functools.cached_property
    def folder(self) -> Path | None:
        """The UNet's folder, in a whole pipeline or alone. None without a diffusers checkpoint."""
        places = (self.checkpoint / "unet", self.checkpoint) if self.checkpoint else ()
        return next((place for place in places if (place / "config.json").is_file()), None)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        config = read_settings(self.folder, "config.json", dict) if self.folder else {}
        if self.folder and config.get("_class_name") != "UNet2DConditionModel":
            raise ExportproofError(
                "The task denoiser needs a diffusers checkpoint with a UNet2DConditionModel, and "
                f"this one holds {config.get('_class_name') or 'another kind of model'}."
            )
        return config

    def load(self) -> "nn.Module":
        require_extra("denoiser", "diffusers")
        from diffusers import UNet2DConditionModel

        if self.folder is None or not self.config:
            raise ExportproofError("The checkpoint has no config.json, and no unet/config.json.")
        try:
            module, report = UNet2DConditionModel.from_pretrained(
                self.folder,
                local_files_only=True,
                variant=variant_in(self.folder),
                output_loading_info=True,
            )
        except Exception as error:
            raise ExportproofError(f"The UNet cannot be loaded: {describe(error, 300)}") from error
        if missing := sorted(report["missing_keys"]):
            raise ExportproofError(
                f"The checkpoint lacks {len(missing)} of the UNet's weights, such as {missing[0]}."
            )
        return module

    def seeded(self, sizes: Sizes, seed: int) -> Encoded:
        """A step's inputs in the artifact's sizes, or the checkpoint's where those are open."""
        signature = sizes.signature or ()
        names = [spec.name for spec in signature]
        if signature and not set(unet.REQUIRED) <= set(names):
            raise ExportproofError(
                f"The artifact takes {', '.join(names)}, and a denoiser takes "
                f"{', '.join(unet.REQUIRED)}. For any other graph, use `task: tensors`."
            )
        if not self.config and not signature:
            return super().seeded(sizes, seed)  # which says that nothing gives shapes
        shapes = self._shapes(sizes)
        inputs = unet.draw(shapes, seed)
        if not self.config:
            others = tuple(spec for spec in signature if spec.name not in shapes)
            inputs |= seeded_inputs(others, sizes.axes, seed)
        kind = unet.kind_of(shapes)
        remark = f"It is an {kind} UNet, and gets seeded latents and prompts."
        return Encoded(arranged(self, inputs, signature), notes={"kind": kind}, remark=remark)

    def feed(self, declared: Input, inputs: Arrays) -> Array | None:
        is_covered = "sample" in inputs and declared.name in inputs
        return unet.in_layout(declared, inputs) if is_covered else inputs.get(declared.name)

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        """Batch and tokens. Not the latent's sides: the UNet branches on whether they halve."""
        axes = {name: {0: Axis("batch")} for name, array in inputs.items() if array.ndim}
        if CONTEXT in inputs:
            axes[CONTEXT][1 if inputs[CONTEXT].ndim == 3 else 3] = Axis("tokens")
        return axes

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        # A sampler keeps latents near unit size, and a timestep cannot be scaled.
        return Extras(stress=())

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        if "added_cond_kwargs" not in inspect.signature(module.forward).parameters:
            return module(**inputs)  # a function's own module, which takes the inputs as they are
        arguments: dict[str, Any] = dict(inputs)
        if (context := arguments[CONTEXT]).ndim == 4:
            arguments[CONTEXT] = context[:, :, 0].transpose(1, 2)
        added = {
            name: arguments.pop(name) for name in ("text_embeds", "time_ids") if name in inputs
        }
        return {OUTPUT: module(**arguments, added_cond_kwargs=added, return_dict=False)[0]}

    def compare(self, pair: Pair) -> Answer:
        name = pair.named(OUTPUT)
        step = pair.notes.get("kind", "UNet")
        if "timestep" in pair.inputs:
            step += f" at timestep {pair.inputs['timestep'].flat[0]:g}"
        ours, theirs = (signal_rms(side[name]) for side in (pair.reference, pair.port))
        return Answer(f"{step}: noise of RMS {ours:.4g}", f"{step}: noise of RMS {theirs:.4g}")

    def _shapes(self, sizes: Sizes) -> Shapes:
        """Each input's shape, in diffusers' layout."""
        if self.config:
            refiner = read_json(self, "model_index.json").get("requires_aesthetics_score")
            usual: dict[str, Any] = unet.shapes_of(self.config, refiner, sizes.length)
        else:  # no width can be guessed: those are the graph's to give, or the user's
            side = sizes.length or unet.LATENT_SIDE
            usual = {
                "sample": (1 if sizes.declared("timestep_cond") else 2, 4, side, side),
                "timestep": (None,),
                CONTEXT: (None, unet.PROMPT_TOKENS, None),
            } | {name: (None, None) for name in unet.OPTIONAL if sizes.declared(name)}
        shapes = {"sample": sizes.of("sample", *usual["sample"])}
        batch = shapes["sample"][0]
        for name, (_, *rest) in list(usual.items())[1:]:
            rank = _rank(sizes.declared(name))
            if name == CONTEXT and rank == 4:
                rows, width, _, tokens = sizes.of(name, batch, rest[1], 1, rest[0])
                shapes[name] = (rows, tokens, width)
            elif name == "time_ids" and rank == 1:
                shapes[name] = (batch, sizes.of(name, rest[0] and batch * rest[0])[0] // batch)
            else:
                shapes[name] = sizes.of(name, batch, *rest)
        return shapes


def _rank(declared: Input | None) -> int | None:
    return None if declared is None or declared.shape is None else len(declared.shape)
