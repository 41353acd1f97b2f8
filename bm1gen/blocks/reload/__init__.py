"""The loader, which writes a reloadable core's tables at run time."""
