"""The operators: a package for each, with a back end for each kind of device."""
