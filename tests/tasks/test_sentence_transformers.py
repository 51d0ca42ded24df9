"""The embedding task's reference, held to sentence-transformers on the same checkpoint and texts.

The source and our exports share the pooling head, so no row could show a fault in it.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from exportproof.errors import ExportproofError
from exportproof.sources.selection import needed_files
from exportproof.tasks import Case
from exportproof.tasks.embedding_pooling import FLAGS
from tests.tasks import tiny
from tests.tasks.direct import source_of

sys.path.append(str(Path(sys.prefix, "oracles")))  # where envs/run puts it
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

sys.path.pop()

TEXTS = ["The Film is NOT it, and it is not the film!", "it", "", " [MASK] film ", "a b " * 100]
MODES = list(FLAGS.values())
OWN, OVERALL, POOLING = (
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)
PROMPTS = {"prompts": {"query": "the film: ", "document": "not "}}


def edit(file, **changes):
    tiny.write_json(file, (json.loads(file.read_text()) if file.exists() else {}) | changes)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A cased encoder, as the library saves it now and as its first versions did."""
    root = tmp_path_factory.mktemp("saved")
    vocab = {piece: index for index, piece in enumerate(tiny.WORD_PIECES)}
    cased = transformers.BertTokenizer(vocab=vocab, do_lower_case=False, model_max_length=100)
    cased.save_pretrained(tiny.bert(root / "bare"))
    stages = [modules.Transformer(str(root / "bare")), modules.Pooling(16)]
    SentenceTransformer(modules=stages, device="cpu").save(
        str(root / "current"), create_model_card=False
    )
    shutil.copytree(root / "bare", root / "old")
    tiny.write_json(root / "old" / OWN, {"max_seq_length": 100, "do_lower_case": False})
    tiny.write_json(root / "old" / POOLING, {"word_embedding_dimension": 16})
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(paths.items())
    ]
    tiny.write_json(root / "old" / "modules.json", listed)
    return root


@pytest.fixture(params=["old", "current"])
def checkpoint(request, saved, tmp_path):
    return shutil.copytree(saved / request.param, tmp_path / request.param)


def set_modes(checkpoint, modes, **more):
    flags = {flag: mode in modes for flag, mode in FLAGS.items()}
    named = flags if checkpoint.name == "old" else {"pooling_mode": modes}
    edit(checkpoint / POOLING, **named, **more)


def assert_agree(checkpoint):
    """The library pads a batch to its longest text, which is the length that ours are given."""
    library = SentenceTransformer(str(checkpoint), device="cpu", local_files_only=True)
    wanted = library.encode(TEXTS)
    names = [str(p.relative_to(checkpoint)) for p in checkpoint.rglob("*") if p.is_file()]
    for name in set(names) - set(needed_files(names, with_code=False)):
        (checkpoint / name).unlink()
    source = source_of(checkpoint, "embedding")
    length = source.task.encode(Case("", TEXTS[-1]), None).inputs["input_ids"].shape[1]
    rows = [source.task.encode(Case("", text), length).inputs for text in TEXTS]
    batch = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    np.testing.assert_allclose(source.run(batch)["sentence_embedding"], wanted, atol=2e-5)
    return wanted


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES[::-1]], ids="+".join)
def test_every_pooling_mode_agrees_with_padding_on_either_side(checkpoint, modes, side):
    set_modes(checkpoint, modes)
    edit(checkpoint / "tokenizer_config.json", padding_side=side)
    assert assert_agree(checkpoint).shape == (len(TEXTS), 16 * len(modes))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_default_prompt_agrees_pooled_or_not(checkpoint, include_prompt, side):
    set_modes(checkpoint, MODES, include_prompt=include_prompt)
    edit(checkpoint / OVERALL, **PROMPTS, default_prompt_name="query")
    edit(checkpoint / "tokenizer_config.json", padding_side=side)
    assert_agree(checkpoint)


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (OWN, {"max_seq_length": 12}),
        (OWN, {"max_seq_length": 150}),
        (OWN, {"do_lower_case": True}),
        (OWN, {"tokenizer_args": {"model_max_length": 9, "truncation_side": "left"}}),
        ("tokenizer_config.json", {"model_max_length": 1000}),
        (OVERALL, PROMPTS),
        (OVERALL, {"truncate_dim": 5}),
    ],
    ids=str,
)
def test_the_checkpoints_settings_agree(checkpoint, file, changes):
    edit(checkpoint / file, **changes)
    assert_agree(checkpoint)


@pytest.mark.parametrize("safe", [True, False])
def test_dense_and_normalize_stages_agree(checkpoint, safe):
    torch.manual_seed(0)
    library = SentenceTransformer(str(checkpoint), device="cpu", local_files_only=True)
    library.extend(
        [
            modules.Dense(16, 12),
            modules.Normalize(),
            modules.Dense(12, 12, bias=False, activation_function=None, use_residual=True),
            modules.Dense(12, 8, activation_function=nn.PReLU(), use_residual=True),
            modules.Normalize(),
        ]
    )
    library.save(str(checkpoint / "more"), create_model_card=False, safe_serialization=safe)
    assert assert_agree(checkpoint / "more").shape == (len(TEXTS), 8)


def test_the_oldest_layout_agrees(tmp_path):
    pooling = {"word_embedding_dimension": 16, "pooling_mode_max_tokens": True}
    folder = tiny.sentence_bert(tmp_path / "m", pooling, dense=True, transformer="0_Transformer")
    (folder / "0_Transformer" / OWN).rename(folder / "0_Transformer/sentence_roberta_config.json")
    listed = json.loads((folder / "modules.json").read_text())
    tiny.write_json(folder / "modules.json", [m | {"name": m["path"]} for m in listed])
    assert_agree(folder)


def test_a_model_that_the_library_did_not_save_is_pooled_as_it_would_be(saved, tmp_path):
    assert_agree(shutil.copytree(saved / "bare", tmp_path / "encoder"))
    assert_agree(tiny.bert(tmp_path / "decoder", "BertLMHeadModel", is_decoder=True))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=70, num_hidden_layers=1, **sizes)
    tiny.save(
        tmp_path / "causal", lambda: transformers.LlamaForCausalLM(config), tiny.word_pieces()
    )
    assert_agree(tmp_path / "causal")


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        (OVERALL, {"model_type": "SparseEncoder"}, "model_type SparseEncoder"),
        (OWN, {"transformer_task": "fill-mask"}, "transformer_task fill-mask"),
        (OWN, {"processing_kwargs": {"text": {"max_length": 8}}}, "processing_kwargs"),
        (OWN, {"config_args": {"num_hidden_layers": 0}}, "num_hidden_layers in its config_args"),
        (OWN, {"tokenizer_args": {"add_eos_token": True}}, "add_eos_token"),
        (OWN, {"modality_config": {"message": {}}}, "chat template"),
        ("3_Normalize/config.json", {"module_input_name": "token_embeddings"}, "token_embeddings"),
        ("2_Dense/config.json", {"activation_function": "mine.GELU"}, "mine.GELU"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(tmp_path, file, changes, named):
    folder = tiny.sentence_bert(tmp_path / "m", dense=True)
    edit(folder / file, **changes)
    with pytest.raises(ExportproofError, match=named):
        source_of(folder).task.load()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("sentence_transformers.models.Transformer", "custom_st.Transformer", "custom_st"),
        ("models.Normalize", "models.Pooling", "Pooling stage in place 3"),
    ],
)
def test_other_code_and_another_order_are_refused_by_name(tmp_path, old, new, named):
    listed = tiny.sentence_bert(tmp_path / "m") / "modules.json"
    listed.write_text(listed.read_text().replace(old, new))
    with pytest.raises(ExportproofError, match=named):
        source_of(listed.parent).task.load()
