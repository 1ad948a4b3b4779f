# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""All that stands in for the parts of vLLM which need PyTorch's build for XPU.

Import it before the rest of vLLM, which reads the platform as it is imported.
"""

import ctypes
import json
import os
from types import SimpleNamespace

import torch
import vllm.platforms
from vllm.platforms.interface import Platform, PlatformEnum

LAYERS, HEADS, HEAD_SIZE = 4, 4, 64


class Xpu(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "xpu"

    @classmethod
    def set_device(cls, device):
        """Each worker sees one GPU."""

    @classmethod
    def get_attn_backend_cls(cls, *arguments, **options):
        return "vllm.v1.attention.backends.cpu_attn.CPUAttentionBackend"

    def is_sleep_mode_available(self):
        return True


vllm.platforms.current_platform = Xpu()

# vLLM sets the first in its platform for XPU, and the second if it imports NIXL.
os.environ.update(UCX_MEMTYPE_CACHE="n", UCX_RCACHE_MAX_UNRELEASED="1024")


def write_model(folder):
    """A model's description. It has no weights, and never runs."""
    description = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "hidden_size": HEADS * HEAD_SIZE,
    }
    (folder / "config.json").write_text(json.dumps(description))


def join_group(rank, size):
    from vllm.distributed import parallel_state

    parallel_state._TP = SimpleNamespace(rank_in_group=rank, world_size=size)


class XpuTensor(torch.Tensor):
    """Its address is a GPU's, so PyTorch may make views of it, and no more."""

    device = torch.device("xpu", 0)

    def get_device(self):
        return 0


def tensor_at(address, size):
    memory = (ctypes.c_int8 * size).from_address(address)
    return torch.frombuffer(memory, dtype=torch.int8).as_subclass(XpuTensor)
