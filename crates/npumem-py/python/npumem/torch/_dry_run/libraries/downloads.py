"""Other libraries that would fetch a model's weights, which a dry run has no use for."""

from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ..patching import replace_everywhere

if TYPE_CHECKING:
    from .. import DryRun

WEIGHT_FILES = ["*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf", "*.h5", "*.msgpack", "*.onnx"]


class _NoWeights(dict[str, Any]):
    """Loads into any module."""


def start(_dry_run: "DryRun") -> None:
    def load(real: Any, module: Any, args: Any, kwargs: Any) -> Any:
        is_empty = args and isinstance(args[0], _NoWeights)
        return real(module.state_dict()) if is_empty else real(*args, **kwargs)

    def without_weights(real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("repo_type") in (None, "model"):
            given = kwargs.get("ignore_patterns") or []
            kwargs["ignore_patterns"] = [*([given] if isinstance(given, str) else given), *WEIGHT_FILES]
        return real(*args, **kwargs)

    def from_config(kind: Any, /, name: Any, torch_dtype: Any = None, **named: Any) -> Any:
        hub = {key: named[key] for key in ("subfolder", "revision", "cache_dir", "token") if key in named}
        return (
            kind.from_config(kind.load_config(name, **hub))
            .to(torch_dtype or named.get("dtype") or torch.float32)
            .eval()
        )

    replace_everywhere(torch.hub, "load_state_dict_from_url", lambda *_: _NoWeights())
    wrapt.wrap_function_wrapper(torch.nn.Module, "load_state_dict", load)
    hooks = {
        "timm.models._builder": lambda module: replace_everywhere(module, "load_pretrained", lambda *_: None),
        "huggingface_hub._snapshot_download": lambda module: replace_everywhere(
            module, "snapshot_download", without_weights
        ),
        "diffusers.models.modeling_utils": lambda module: setattr(
            module.ModelMixin, "from_pretrained", classmethod(from_config)
        ),
    }
    for name, hook in hooks.items():
        wrapt.register_post_import_hook(hook, name)
