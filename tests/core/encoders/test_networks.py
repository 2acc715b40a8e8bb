"""Each kind of encoder, against its library's own way of using the model."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from torchvision import transforms

from instaparam_core.encoders.encoder import Encoder
from instaparam_core.encoders.recipe import Recipe
from instaparam_core.errors import InputError
from instaparam_core.stream_info import StreamInfo
from tests.pretrained import MINILM, RESNET

TEXTS = ["Where is my card?", "", "I was charged twice\nfor one payment, and want my money back.", "Café 12"]
TINY = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}


def encoder(name, kind="images", **options):
    stored = {"shape": (), "dtype": "object"}
    if kind == "images":
        stored = {"shape": (24, 32, 3), "dtype": "uint8", "mean": (0.0,), "std": (255.0,)}
    info = StreamInfo(image_shape=(3, 24, 32), classes_per_task=(), batches_per_task=(), task_known=False)
    return Encoder(Recipe(name=name, kind=kind, info=info, **stored, **options))


def texts(some=TEXTS):
    return np.array(some, object)


@pytest.fixture(scope="module")
def images():
    coarse = np.random.RandomState(0).randint(256, size=(3, 6, 8, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(own).resize((32, 24), Image.Resampling.BILINEAR) for own in coarse])


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MINILM)


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    """As google/vit-base-patch16-224 is stored: for classification, and so without the pooler's weights."""
    folder = tmp_path_factory.mktemp("vit")
    config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.5, **TINY)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def assert_close(found, expected, share):
    expected = np.asarray(expected.detach())
    assert found.shape == expected.shape
    assert (np.linalg.norm(found - expected, axis=1) <= share * np.linalg.norm(expected, axis=1)).all()


def test_timm_has_the_models_own_preprocessing_or_that_of_the_published_tables(images):
    model = timm.create_model(RESNET.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    bicubic = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
    ways = {
        "own": timm.data.create_transform(**timm.data.resolve_model_data_config(model)),
        "plain": transforms.Compose([bicubic, transforms.ToTensor()]),
    }
    found = {}
    for way, transform in ways.items():
        found[way] = encoder("timm:resnet18.a1_in1k", preprocessing=way).encode(images).features
        # Pillow rounds to bytes after resizing, which `own` does not. This model is sensitive to that.
        expected = model(torch.stack([transform(Image.fromarray(x)) for x in images]))
        assert_close(found[way], expected, 0.1 if way == "own" else 0.02)
    assert np.linalg.norm(found["own"] - found["plain"]) > 0.3 * np.linalg.norm(found["own"])


def test_a_folder_of_timm_gives_the_class_tokens_of_several_layers_and_the_mean_with_the_mirror(
    images, tmp_path
):
    model = timm.create_model("test_vit").eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    name, tokens = f"timm:local-dir:{tmp_path}", []
    for block in model.blocks[-2:]:
        block.register_forward_hook(lambda _, __, output: tokens.append(model.norm(output)[:, 0]))
    resized = [Image.fromarray(x).resize((160, 160), Image.Resampling.BICUBIC) for x in images]
    model(torch.stack([transforms.ToTensor()(image) for image in resized]))

    layered = encoder(name, preprocessing="plain", layers=2)
    assert_close(layered.encode(images).features, torch.cat(tokens, dim=1), 0.01)
    both = (layered.encode(images).features + layered.encode(images[:, :, ::-1].copy()).features) / 2
    mirrored = encoder(name, preprocessing="plain", layers=2, mirror=True).encode(images).features
    assert_close(mirrored, torch.tensor(both), 1e-3)
    with pytest.raises(InputError, match=r"features of 6 layer.*Lower data\.encoder_layers"):
        encoder(name, layers=7)


def test_a_text_gets_the_mean_of_its_own_tokens_whatever_it_is_batched_with(tokenizer):
    model = transformers.AutoModel.from_pretrained(MINILM)
    alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(dim=1) for text in TEXTS]
    encoded = encoder(f"hf:{MINILM}", "text").encode(texts())
    assert_close(encoded.features, torch.cat(alone), 1e-4)
    assert not encoded.cut.any()


def test_a_long_text_is_cut_and_marked():
    exactly, longer = "one two three four", "one two three four five six"  # and two special tokens
    encoded = encoder(f"hf:{MINILM}", "text", max_tokens=6).encode(texts([longer, "one", exactly]))
    assert encoded.cut.tolist() == [True, False, False]
    assert encoded.features[0] == pytest.approx(encoded.features[2], abs=1e-5)
    assert encoder(f"hf:{MINILM}", "text").encode(texts(["word " * 600, "word"])).cut.tolist() == [
        True,
        False,
    ]


def test_bfloat16_is_another_encoder_with_nearly_the_same_features():
    full, halved = (encoder(f"hf:{MINILM}", "text", precision=each) for each in ("float32", "bfloat16"))
    exact, rounded = (each.encode(texts()).features for each in (full, halved))
    assert_close(rounded, torch.tensor(exact), 0.05)
    assert np.abs(rounded - exact).max() > 1e-4
    assert full.signature.identity != halved.signature.identity


@pytest.mark.parametrize("family", ["bart", "t5", "gpt2"])
def test_models_with_a_decoder_encode_texts(family, tokenizer, tmp_path):
    sizes = {
        "bart": {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "pad_token_id": 0},
        "t5": {"d_model": 16, "num_layers": 1, "d_ff": 16},
        "gpt2": {"n_embd": 24, "n_layer": 1},
    }
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes[family])
    model = transformers.AutoModel.from_config(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    reader = model.encoder if family == "t5" else model
    alone = [reader(torch.tensor([tokenizer.encode(text)])).last_hidden_state.mean(dim=1) for text in TEXTS]
    assert_close(encoder(f"hf:{tmp_path}", "text").encode(texts()).features, torch.cat(alone), 1e-4)


def test_a_vit_of_transformers_gives_its_class_token_and_never_a_random_pooler(tiny_vit, images):
    model = transformers.ViTForImageClassification.from_pretrained(tiny_vit).vit
    inputs = transformers.AutoImageProcessor.from_pretrained(tiny_vit)([*images], return_tensors="pt")
    assert_close(encoder(f"hf:{tiny_vit}").encode(images).features, model(**inputs)[0][:, 0], 1e-4)


@pytest.mark.parametrize(
    ("file", "change"),
    [("preprocessor_config.json", {"image_mean": [0.4] * 3}), ("config.json", {"hidden_act": "relu"})],
)
def test_an_edited_folder_is_another_encoder_and_a_moved_one_is_not(tiny_vit, tmp_path, file, change):
    before, moved = encoder(f"hf:{tiny_vit}").signature, shutil.copytree(tiny_vit, tmp_path / "moved")
    assert encoder(f"hf:{moved}").signature[:2] == before[:2]
    (moved / file).write_text(json.dumps(json.loads((moved / file).read_text()) | change))
    after = encoder(f"hf:{moved}").signature
    assert after[:2] != before[:2]
    assert not after.is_like(before)


def test_a_model_that_brings_code_is_refused_and_the_code_never_runs(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=r"asks to run code of its own.*module:function"):
        encoder(f"hf:{tmp_path}", "text")
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    for file in ("config.json", "model.safetensors"):
        (tmp_path / file).symlink_to(hf_hub_download(MINILM, file))
    with pytest.raises(InputError, match="tokenizer"):
        encoder(f"hf:{tmp_path}", "text")


@pytest.mark.parametrize(
    ("name", "kind", "reason"),
    [
        ("hf:nobody/nothing", "text", "hf:nobody/nothing cannot be loaded"),
        ("hf:/no/such/folder", "text", "there is no such folder"),
        ("timm:resnet1", "images", "timm has no model 'resnet1'"),
        ("timm:resnet18.a1_in1k", "text", "it takes images, and the data is text"),
        (f"hf:{MINILM}", "images", "BertModel, which does not take images"),
        ("builtins:list", "images", "cannot be loaded"),
        ("torch.nn:Identity", "images", r"must give the shape \(batch, features\), not \(1, 3, 24, 32\)"),
    ],
)
def test_what_cannot_encode_the_data_is_refused_by_name(name, kind, reason):
    with pytest.raises(InputError, match=reason):
        encoder(name, kind)


@pytest.mark.parametrize(
    ("name", "kind", "identity"),
    [("timm:resnet18.a1_in1k", "images", "9c0929d798ea38b5"), (f"hf:{MINILM}", "text", "51b941cad291bdbe")],
)
def test_an_encoder_keeps_the_identity_that_stored_sweeps_and_exports_hold(name, kind, identity):
    assert encoder(name, kind).signature.identity == identity
