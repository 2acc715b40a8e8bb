"""The real models that tests use. As a program, it downloads them."""

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    for name in (RESNET, MINILM):
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"])
