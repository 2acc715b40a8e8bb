import torch


def jitter(x):
    return x + 0.05 * torch.randn_like(x)
