"""What the package raises."""


class Error(Exception):
    """The base of the others. By itself: the machine lacks something, such as a driver, a GPU or the toolkit."""


class LinkError(Error):
    """The inputs were refused, or a module's file is damaged."""


class ContractError(Error, TypeError, ValueError):
    """A launch was refused, and nothing has run."""


class KernelFault(Error):
    """A check failed in a kernel, or the device stopped one."""


class TrustWarning(UserWarning):
    """A module has a `trusted` verdict. It is issued once, when the module is linked or loaded."""


for kind in (Error, LinkError, ContractError, KernelFault, TrustWarning):
    kind.__module__ = "ferrule"
