"""Modules and their kernels."""

import inspect
import json
import keyword
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

# The extension calls into _arrays, and must find it imported: see _imports.py.
from ferrule import _arrays, _native  # noqa: F401
from ferrule._errors import ContractError, TrustWarning
from ferrule._files import replace_file
from ferrule._streams import stream_handle

if TYPE_CHECKING:
    from ferrule._functional import Functional


def python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


class Kernel(_native.Launcher):
    """Calling it checks the arguments against the contract, and launches on the device that holds the arrays."""

    def __init__(self, module: _native.LoadedModule, name: str, **options: Any) -> None:
        super().__init__(module, name, *map(options.get, ("device", "stream", "grid", "block", "shared", "checked")))
        self._module = module
        self._options = options
        self.__name__ = name

    def on(
        self,
        *,
        stream: object = None,
        device: object = None,
        grid: int | None = None,
        block: int | None = None,
        shared: int | None = None,
        checked: bool | None = None,
    ) -> Self:
        """The same kernel on this stream or device ("cpu", "cuda:1"), or with sizes that its contract leaves open.

        With `checked`, it runs on the CPU device, which raises KernelFault for a stray access or a race, and
        ContractError for an `assume` clause that the data does not meet.
        """
        options = dict(self._options)
        for name, size in (("grid", grid), ("block", block), ("shared", shared)):
            if size is None:
                continue
            if not hasattr(size, "__index__") or abs(size) >> 63:
                raise ContractError(f"cannot launch {self.__name__!r}: {name} must be one integer, but is {size!r}")
            options[name] = size
        if stream is not None:
            # The object is kept, since it may own the stream.
            options |= {"stream": stream_handle(stream), "owner": stream}
        if device is not None:
            options["device"] = str(device)
        if checked is not None:
            options["checked"] = bool(checked)
        kernel = type(self)(self._module, self.__name__, **options)
        kernel.__doc__ = self.__doc__
        return kernel

    def torch_op(self, name: str) -> Any:
        """Registers the kernel as the PyTorch operator "namespace::name", which mutates what the contract writes."""
        from ferrule._torch import register

        return register(self, name)

    def functional(
        self,
        *,
        backward: "Kernel | Functional | Callable[..., Any] | None" = None,
        like: Mapping[str, str] | None = None,
        zeroed: bool = True,
        detached: Collection[str] = (),
    ) -> "Functional":
        """The kernel as a function that returns what it writes, from which to make a `torch_op` or a `jax_function`.

        `backward` computes its gradients. `like` gives a result the shape of an input, as in {"y": "x"}. Without
        `zeroed`, an element of a result that the kernel does not store is left uninitialised. No gradient flows
        through the results that are `detached`.
        """
        from ferrule._functional import Functional

        return Functional(self, backward, like or {}, zeroed, detached)

    @property
    def __signature__(self) -> inspect.Signature:
        """Each annotation is what the contract says."""
        kinds = {False: inspect.Parameter.POSITIONAL_OR_KEYWORD, True: inspect.Parameter.KEYWORD_ONLY}
        parameters = [
            inspect.Parameter(
                re.sub(r"\W", "_", python_name(parameter["name"])),
                kinds[parameter["is_derived"]],
                default=... if parameter["is_derived"] else inspect.Parameter.empty,
                annotation=parameter["text"],
            )
            for parameter in self._parameters()
        ]
        return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind), return_annotation=None)

    def __repr__(self) -> str:
        return f"<ferrule.Kernel {self.__name__}{self.__signature__}>"


class Module:
    """Its kernels are its attributes and its items. It comes from `ferrule.link` or `ferrule.load`."""

    # A kernel may have any name, so these have ones that it would not.
    def __init__(self, contents: bytes, name: str) -> None:
        self.__contents = contents
        self.__name = name
        self.__loaded = _native.LoadedModule(contents, os.fsencode(name))
        self.__kernels = {name: Kernel(self.__loaded, name) for name in self.__loaded.kernel_names()}
        for kernel in self.__kernels.values():
            kernel.__doc__ = kernel._contract()
        vars(self).update({python_name(name): kernel for name, kernel in self.__kernels.items()} | self.__kernels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `ferrule.load` and the command read."""
        replace_file(Path(path), self.__contents)

    def describe(self) -> dict[str, Any]:
        """The contracts and verdicts, as `ferrule inspect --json` gives them."""
        return dict(json.loads(os.fsdecode(self.__loaded.to_json())))

    def _native_module(self) -> _native.LoadedModule:
        return self.__loaded

    def __getitem__(self, name: str) -> Kernel:
        return self.__kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__kernels)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, str]]:
        return type(self), (self.__contents, self.__name)

    def __repr__(self) -> str:
        return f"<ferrule.Module with {', '.join(self) or 'no kernels'}>"

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(
            f"the module has no kernel {name!r}; it has {', '.join(self) or 'none'}", name=name, obj=self
        )


def warn_of_trust(module: Module, name: str) -> None:
    """Tells the caller's caller what is neither proved nor guarded, if anything."""
    # A kernel may be named `describe` too.
    functions = Module.describe(module)["functions"]
    trusted = [
        (function["name"], subject)
        for function in functions
        for body in function["bodies"]
        for subject, found in body["verdicts"].items()
        if found["verdict"] == "trusted"
    ]
    if not trusted:
        return
    names, subjects = (list(dict.fromkeys(column)) for column in zip(*trusted, strict=True))
    shown = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    verb = "is" if len(names) == 1 else "are"
    message = f"in {name}, {shown} {verb} trusted, not proved, for {', '.join(subjects)}; describe() says why"
    warnings.warn(message, TrustWarning, stacklevel=3)


def load(path: str | os.PathLike[str]) -> Module:
    """Reads a module's file. Raises LinkError if it is damaged."""
    module = Module(Path(path).read_bytes(), os.fspath(path))
    warn_of_trust(module, repr(os.fspath(path)))
    return module


def synchronize(stream: object = None) -> None:
    """Waits for a stream, or for every GPU that a kernel was launched on. Raises KernelFault if one has faulted.

    Without a stream, a thread that has launches of its own leaves another running thread's faults to that thread.
    """
    if stream is None:
        _native.synchronize()
    else:
        _native.synchronize_stream(stream_handle(stream))
