"""The oracles, which tell the search whether a case still fails.

Each implements `Oracle` of `search/oracle.py`. `failure/` is for a compiler that crashes, hangs,
reports an error or takes too much time or memory. `numeric/` is for a program that compiles and
then computes wrong results.
"""
