"""Scripts that run under the user's interpreter, in the environment of their compiler.

They use Python 3.9 syntax and import nothing of mreduce. Python puts this directory on `sys.path`,
so no file here may have the name of a package.
"""
