"""Which device trains, and why it is not a GPU if it is not."""

import contextlib
import ctypes
import os
import platform
import shutil
from collections.abc import Iterator

import torch
from torch import distributed

from engine.errors import UserError
from models.train.console import say

_REINSTALL = "Install torch and torchvision again, with the command that pytorch.org/get-started gives for"


@contextlib.contextmanager
def devices(cpu: bool = False) -> Iterator[torch.device]:
    """This process's device. Under torchrun, it joins the other processes meanwhile."""
    shared = int(os.environ.get("WORLD_SIZE", 1)) > 1
    device, advice = (torch.device("cpu"), "") if cpu else _best(shared)
    say(f"Training on {describe(device)}. {advice}".strip())
    if device.type == "cpu":
        _keep_freed_memory()
    with contextlib.ExitStack() as stack:
        if shared:
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        try:
            yield device
        except torch.OutOfMemoryError:
            raise UserError("The GPU is out of memory. Lower --size, or the batch with --set batch=N.") from None
        except RuntimeError as error:
            if device.type == "cpu":
                raise
            raise UserError(f"Training failed on {describe(device)}: {error}\nAdd --cpu to do without it.") from error


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"the GPU {torch.cuda.get_device_name(device)} (cuda)"
    return "Apple's GPU (mps)" if device.type == "mps" else f"the CPU (threads: {torch.get_num_threads()})"


def _best(shared: bool) -> tuple[torch.device, str]:
    cpu = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= torch.cuda.device_count():
            raise UserError(f"This machine has {torch.cuda.device_count()} GPUs. Start one process for each.")
        try:
            torch.cuda.set_device(device)
            torch.ones(1, device=device).sum().item()
        except RuntimeError as error:  # as for a card that this build has no code for
            problem = str(error).partition("\n")[0]
            return cpu, f"This PyTorch cannot use the GPU ({problem}). {_REINSTALL} a CUDA version that suits the card."
        return device, ""
    if torch.backends.mps.is_available() and not shared:
        return torch.device("mps"), ""
    if not shutil.which("nvidia-smi"):
        return cpu, "No GPU was found. An NVIDIA card needs its driver, and a PyTorch that is built for CUDA."
    if torch.version.cuda is None:
        return cpu, f"This PyTorch is built without CUDA, as is pip's default on Windows. {_REINSTALL} CUDA."
    return cpu, (
        f"This PyTorch needs CUDA {torch.version.cuda}, and finds no GPU for it. Check CUDA_VISIBLE_DEVICES, and "
        f"update the NVIDIA driver. Or: {_REINSTALL} the CUDA version that `nvidia-smi` shows."
    )


def _keep_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the kernel then clears gigabytes in every step."""
    if platform.libc_ver()[0] == "glibc":
        libc, m_trim_threshold, m_mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(m_trim_threshold, -1)
        libc.mallopt(m_mmap_max, 0)
